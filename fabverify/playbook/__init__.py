"""Playbooks: which checks and benchmarks run on which hosts."""
