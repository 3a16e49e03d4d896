"""A simulated cluster, which the product reaches over SSH exactly as it would a real one."""
