"""Facts and expectations in, findings out. No I/O."""
