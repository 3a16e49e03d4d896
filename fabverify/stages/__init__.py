"""A benchmark stage: who takes part, the command, and the verdicts. No I/O."""
