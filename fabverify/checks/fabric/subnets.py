"""What the InfiniBand checks share. Each subnet is swept in band, from one of its nodes."""

from collections.abc import Iterator
from dataclasses import replace

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    lacking,
    not_applicable,
)
from fabverify.checks.fabric.readings import Subnet
from fabverify.checks.fabric.wiring import Nic
from fabverify.facts.probe import Unknown, known
from fabverify.model.results import Finding
from fabverify.model.text import counted
from fabverify.switches.infiniband import PortState
from fabverify.switches.names import End

START_MANAGER = "Start opensm on one node, or check UFM or the switch that should run it."
CHECK_MUTE_DEVICE = (
    "Check that device's power and health; a switch that forwards but is mute needs a restart."
)


def unswept(fabric: Fabric) -> Iterator[Placed]:
    """What every check of a subnet gives in its place, if there is none."""
    if fabric.sweep.lack:
        yield lacking(fabric.sweep.lack, fabric.infiniband_hosts, fabric.sweep.evidence)
    elif not fabric.sweep.subnets:
        yield not_applicable("there is no InfiniBand fabric")


def ib_nics(fabric: Fabric) -> list[Nic]:
    return [nic for nic in fabric.wiring.nics.values() if nic.device.fabric == "ib"]


def about_subnet(fabric: Fabric, subnet: Subnet, finding: Finding) -> Placed:
    """Places the finding on all the nodes of the subnet together."""
    number = next(n for n, each in enumerate(fabric.sweep.subnets, 1) if each is subnet)
    hosts = (nic.end.device for nic in ib_nics(fabric) if nic.guid in subnet.topology.nodes)
    item = f"subnet{number}" if number > 1 else None
    about = tuple(dict.fromkeys(hosts)) or (subnet.host,)
    return Placed(replace(finding, item=item), about, evidence=subnet.evidence)


def as_error(lack: Unknown) -> Finding:
    return Finding("error", lack.unknown, lack.remedy)


def port_states(fabric: Fabric, subnet: Subnet) -> Iterator[tuple[End, PortState]]:
    for address, state in (known(subnet.states) or {}).items():
        if end := fabric.wiring.at_address.get(subnet.topology.by_node(address)):
            yield end, state


def ib_cables(fabric: Fabric) -> list[tuple[End, End]]:
    wiring = fabric.wiring
    return [cable for cable in wiring.cables() if wiring.ports[cable[0]].subnet is not None]


def device_passes(fabric: Fabric, message: str) -> dict[str, Finding]:
    """For each node and switch that a link was seen on."""
    wiring = fabric.wiring
    passed = Finding("pass", message)
    ends = (end for cable in ib_cables(fabric) for end in cable)
    return {e.device: passed for e in ends if e in wiring.nics or e.device in wiring.switches}


def unread_states(subnet: Subnet) -> Finding | None:
    """iblinkinfo makes a sweep of its own, which may be partial where the first was whole."""
    if isinstance(subnet.states, Unknown):
        return as_error(subnet.states)
    read = set(map(subnet.topology.by_node, subnet.states))
    links = {frozenset((near, link.far)) for near, link in subnet.topology.links.items()}
    if missed := [ends for ends in links if not ends & read]:
        return Finding(
            "error", f"iblinkinfo left out {counted(len(missed), 'link')}", CHECK_MUTE_DEVICE
        )
    return None
