"""Ansible inventories: hosts, groups, variables and the settings that they give."""
