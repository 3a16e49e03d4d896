"""`run --retest`: repeats what an earlier run failed or left out, and reports both as one."""
