"""What earlier runs leave behind, and what a run shows against it. Only `store` does I/O."""
