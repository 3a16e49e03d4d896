"""Renders a run record. Each format reads the record and nothing else."""
