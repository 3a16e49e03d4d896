"""Reads what lies between the nodes, subnets and switches, and runs its checks."""
