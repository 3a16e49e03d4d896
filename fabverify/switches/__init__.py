"""What to ask of a fabric and its switches, and parsers for the replies and for the cable plan."""
