"""Runs a benchmark task: its rounds, their tests, and the launchers that start them."""
