"""What the cabling checks share: the places where cables could not be seen."""

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    lacking,
    not_applicable,
)
from fabverify.checks.fabric.wiring import Nic
from fabverify.facts.probe import Unknown
from fabverify.model.results import Finding

CABLES_READ = "`ibnetdiscover`, or the switches' LLDP neighbours"
UNHEARD = Finding(
    "error",
    "no switch of the inventory has it as an LLDP neighbour",
    "Run lldpd on the node, turn LLDP on for the port, or add its switch to the inventory.",
)


def blind_spots(fabric: Fabric) -> list[Placed]:
    """Where cables may be that could not be read."""
    sweep = fabric.sweep
    spots = [lacking(sweep.lack, fabric.infiniband_hosts, sweep.evidence)] if sweep.lack else []
    return spots + [
        lacking(reading.ports, name, reading.evidence)
        for name, reading in fabric.switches.items()
        if isinstance(reading.ports, Unknown) and name not in fabric.wiring.switches
    ]


def with_blind_spots(found: list[Placed], fabric: Fabric, why: str) -> list[Placed]:
    """If there is nothing at all to report, a skip that says `why`."""
    return [*blind_spots(fabric), *found] or [not_applicable(why)]


def unheard_nics(fabric: Fabric) -> list[Nic]:
    """Active RoCE NICs that no switch has for a neighbour, though all switches could be asked."""
    readings = fabric.switches.values()
    if not readings or any(isinstance(reading.ports, Unknown) for reading in readings):
        return []
    nics = [nic for nic in fabric.wiring.nics.values() if nic.device.fabric == "roce"]
    unheard = [nic for nic in nics if nic.device.port.active and not fabric.wiring.peer(nic.end)]
    return [] if fabric.leaves_out_switches else unheard
