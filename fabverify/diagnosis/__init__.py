"""Measurements in; the next round, and who is to blame, out. No I/O."""
