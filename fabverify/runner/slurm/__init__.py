"""Gets nodes from Slurm, and plays the plan on those that it grants."""
