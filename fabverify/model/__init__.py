"""The records and small helpers that every other package shares."""
