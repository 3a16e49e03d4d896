"""Hardware profiles, as data with sources, and the bandwidth that follows from them."""
