"""Runs scripts on hosts, over SSH or locally, each under a deadline."""
