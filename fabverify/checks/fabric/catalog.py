"""Every check of the fabric, in the order in which they run."""

from fabverify.checks.fabric import (
    cabling_plan,
    cabling_rails,
    cabling_uplinks,
    ib_counters,
    ib_discovery,
    ib_links,
    ib_presence,
    roce_path,
    switch,
    switch_drift,
    switch_ports,
)
from fabverify.checks.fabric.check import FabricCheck

_MODULES = (
    ib_discovery,
    ib_presence,
    ib_links,
    ib_counters,
    switch,
    switch_drift,
    switch_ports,
    cabling_plan,
    cabling_rails,
    cabling_uplinks,
    roce_path,
)
FABRIC_CHECKS = tuple(
    value
    for module in _MODULES
    for value in vars(module).values()
    if isinstance(value, FabricCheck)
)
