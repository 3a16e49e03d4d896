# An Ethernet switch port's counters, and how much each may grow during a run. Pauses are normal
# under load and are not here.
link changes: {on_growth: fail}
errors: {on_growth: fail, tolerated: 10}
# Lossy RoCE discards by design, so this only warns.
discards: {on_growth: warn, tolerated: 1000}
