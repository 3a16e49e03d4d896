"""Bringing nodes up: what must change on a node, and the shell text that changes it."""
