"""What to run on a node, and parsers from its replies to frozen records. No I/O."""
