"""Every check of the fabric, in the order in which they run."""

from fabverify.checks.fabric import cabling, infiniband, roce_path, switch
from fabverify.checks.fabric.check import FabricCheck

FABRIC_CHECKS = tuple(
    value
    for module in (infiniband, switch, cabling, roce_path)
    for value in vars(module).values()
    if isinstance(value, FabricCheck)
)
