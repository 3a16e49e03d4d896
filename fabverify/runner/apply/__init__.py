"""`apply`: the only part of the runner that changes nodes."""
