"""Plays a playbook against an inventory. The I/O of a run happens here."""
