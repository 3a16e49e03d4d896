"""Counts each leaf's uplinks, and works out how oversubscribed it is."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from fabverify.checks.fabric.cabling import (
    CABLES_READ,
    with_blind_spots,
)
from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    fabric_check,
)
from fabverify.checks.fabric.links import usual
from fabverify.checks.fabric.wiring import Nic
from fabverify.model.results import Finding
from fabverify.model.text import counted
from fabverify.switches.names import short_name

_SLACK = 1.01  # for ratios such as 4:3, written as 1.33
_FIND_UPLINK = "Find the uplink that is down or slow, and reseat or replace its cable."


@dataclass
class _Leaf:
    nics: list[Nic] = field(default_factory=list)
    down_gbps: float = 0
    uplinks: list[float] = field(default_factory=list)  # the rate of each, or 0 if it is not known


@fabric_check("cabling.uplinks", CABLES_READ, "subnets", "switches")
def cabling_uplinks(fabric: Fabric) -> list[Placed]:
    """Every leaf has as many uplinks as the others, and is no more oversubscribed than
    `fabverify_oversubscription`. Where that is not set, an excess that all leaves share warns.

    A lost uplink slows only the jobs that span leaves, and no node can see it.
    """
    found: list[Placed] = []
    for leaves in _leaves_by_network(fabric):
        # With no uplink anywhere there are no spines, or none that are known.
        if count := usual(len(leaf.uplinks) for leaf in leaves.values() if leaf.uplinks):
            found += (Placed(_uplinks(leaf, int(count)), name) for name, leaf in leaves.items())
    return with_blind_spots(found, fabric, "no leaf was read together with its spines")


def _leaves_by_network(fabric: Fabric) -> list[dict[str, _Leaf]]:
    """A second fabric has a design of its own. A subnet with no manager is a part broken off."""
    subnets = fabric.sweep.subnets
    managed = [n for n, subnet in enumerate(subnets) if any(m.is_master for m in subnet.answering)]
    in_part = {  # their uplinks to the switches that are left out cannot be counted
        end.device
        for end, port in fabric.wiring.ports.items()
        if fabric.leaves_out_switches
        and port.peer
        and short_name(port.peer.device) in fabric.elsewhere
    }
    networks: defaultdict[int | None, dict[str, _Leaf]] = defaultdict(dict)
    for name, leaf in _leaves(fabric).items():
        number = fabric.wiring.ports[leaf.nics[0].end].subnet
        if number is not None:
            networks[number if number in managed else min(managed, default=0)][name] = leaf
        elif name not in in_part:
            networks[None][name] = leaf
    return list(networks.values())


def _leaves(fabric: Fabric) -> dict[str, _Leaf]:
    wiring = fabric.wiring
    leaves: defaultdict[str, _Leaf] = defaultdict(_Leaf)
    for end, nic in wiring.nics.items():
        if (peer := wiring.peer(end)) and peer.device in wiring.switches:
            leaves[peer.device].nics.append(nic)
            leaves[peer.device].down_gbps += wiring.ports[end].gbps or 0
    above = wiring.switches | fabric.switches.keys()
    trunks = [
        (end.device, port.peer.device, port.gbps or 0)
        for end, port in wiring.ports.items()
        if end.device in leaves and port.peer and port.peer.device in above
    ]
    # Where there are spines, a link between two leaves is only a peer link.
    for leaf, _, gbps in [trunk for trunk in trunks if trunk[1] not in leaves] or trunks:
        leaves[leaf].uplinks.append(gbps)
    return dict(sorted(leaves.items()))


def _uplinks(leaf: _Leaf, usual_count: int) -> Finding:
    if not leaf.uplinks:
        message = f"it has no uplink, and other leaves have {usual_count}"
        return Finding("fail", message, _FIND_UPLINK, expected_from="peers")
    if not all(leaf.uplinks):
        return Finding("error", "the rate of an uplink is not known", "Read it on the switch.")
    settings = leaf.nics[0].node.settings
    is_declared = "oversubscription" in settings.model_fields_set
    up_gbps = sum(leaf.uplinks)
    ratio, designed = leaf.down_gbps / up_gbps, settings.oversubscription
    has_fewer = len(leaf.uplinks) < usual_count
    is_over_design = ratio > designed * _SLACK
    message = counted(len(leaf.uplinks), "uplink")
    if has_fewer:
        message += f" where other leaves have {usual_count}"
    message += f": {leaf.down_gbps:g} Gb/s of compute NICs over {up_gbps:g} is {ratio:.3g}:1"
    if is_over_design or is_declared:
        message += f", and the design is {designed:g}:1"
    finding = Finding(
        "pass",
        message,
        value=round(ratio, 3),
        high=designed,
        expected_from="inventory" if is_declared else "default",
    )
    if is_over_design and (has_fewer or is_declared):
        return replace(finding, status="fail", remedy=_FIND_UPLINK)
    if is_over_design:
        remedy = f"{_FIND_UPLINK} If this is the design, set fabverify_oversubscription."
        return replace(finding, status="warn", remedy=remedy)
    return replace(finding, status="warn", remedy=_FIND_UPLINK) if has_fewer else finding
