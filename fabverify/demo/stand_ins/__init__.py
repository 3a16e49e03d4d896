"""Programs that run on the simulated nodes. They import only the standard library."""
