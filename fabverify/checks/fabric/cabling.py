"""Cabling, on InfiniBand and on Ethernet alike: the plan, the rails and the uplinks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    lacking,
    not_applicable,
    with_passes,
)
from fabverify.checks.fabric.links import usual
from fabverify.checks.fabric.pattern import Pattern, leaves_found, patterns_of
from fabverify.checks.fabric.planned import against_plan, planned_peers, swap_remedy
from fabverify.checks.fabric.wiring import Nic
from fabverify.checks.peers import FEWEST_PEERS, NOT_VERIFIED, NOTHING_TO_COMPARE
from fabverify.facts.probe import Unknown
from fabverify.model.results import Dispute, Finding, skipped
from fabverify.model.text import counted
from fabverify.switches.names import short_name

READS = "`ibnetdiscover`, or the switches' LLDP neighbours"

_SLACK = 1.01  # for ratios such as 4:3, written as 1.33


def _blind_spots(fabric: Fabric) -> list[Placed]:
    """Where cables may be that could not be read."""
    sweep = fabric.sweep
    spots = [lacking(sweep.lack, fabric.infiniband_hosts, sweep.evidence)] if sweep.lack else []
    return spots + [
        lacking(reading.ports, name, reading.evidence)
        for name, reading in fabric.switches.items()
        if isinstance(reading.ports, Unknown) and name not in fabric.wiring.switches
    ]


def _or_else(found: list[Placed], fabric: Fabric, why: str) -> list[Placed]:
    return [*_blind_spots(fabric), *found] or [not_applicable(why)]


@fabric_check("cabling.plan", f"`fabverify_cable_plan`; {READS}", "subnets", "switches")
def cabling_plan(fabric: Fabric) -> list[Placed]:
    """Every planned cable is there, between the planned ports. A cable that is not planned warns.

    An empty port and a dead cable look the same, and a swapped pair works, only slower.
    """
    if fabric.plan:
        found = list(against_plan(fabric))
        spots = _blind_spots(fabric)
        if spots and not fabric.wiring.switches:
            # The site has asked for this, so even the lack of an optional tool is no skip.
            message = f"the plan cannot be verified: {spots[0].finding.message}"
            finding = Finding("error", message, "Make the fabric readable, or unset the plan.")
            return [replace(spots[0], finding=finding)]
        return _or_else(found, fabric, "no planned cable has both of its ends in the run")
    if not fabric.plan_to_adopt:
        return [not_applicable("fabverify_cable_plan is not set")]
    message = f"no fabverify_cable_plan; what was found is in {fabric.plan_to_adopt}, to adopt"
    return [Placed(skipped("not-applicable", message), tuple(fabric.nodes))]


@fabric_check("cabling.rails", READS, "subnets", "switches")
def cabling_rails(fabric: Fabric) -> list[Placed]:
    """Each compute NIC is on the same leaf as that NIC of the nodes around it. This needs no plan,
    and does not question a cable that is as planned.

    NCCL pairs like NICs. One on the wrong leaf sends its rail's traffic through the spines.
    """
    wiring, planned = fabric.wiring, planned_peers(fabric)
    found = leaves_found(wiring)
    patterns = patterns_of(found)
    odd = [
        nic
        for end, nic in wiring.nics.items()
        if (leaf := found.get(end.device, {}).get(nic.rail))
        and leaf != patterns[end.device].leaves.get(nic.rail)
        and planned.get(end) != wiring.peer(end)
    ]
    passes = {host: _in_pattern(pattern) for host, pattern in patterns.items()}
    problems = [*_odd_cables(fabric, odd, found, patterns), *_unheard(fabric)]
    return _or_else(list(with_passes(problems, passes)), fabric, "no switch was read")


def _in_pattern(pattern: Pattern) -> Finding:
    message = f"its NICs are under {pattern.name}"
    if pattern.voters >= FEWEST_PEERS:
        return Finding("pass", message + NOT_VERIFIED, expected_from="peers")
    return Finding("pass", message + NOTHING_TO_COMPARE)


def _odd_cables(
    fabric: Fabric,
    odd: list[Nic],
    found: Mapping[str, Mapping[str, str]],
    patterns: Mapping[str, Pattern],
) -> Iterator[Placed]:
    def move(nic: Nic) -> tuple[str, str | None]:
        return found[nic.end.device][nic.rail], patterns[nic.end.device].leaves.get(nic.rail)

    wiring = fabric.wiring
    partners: dict[str, Nic] = {}
    waiting: defaultdict[tuple[str | None, str | None], list[Nic]] = defaultdict(list)
    for nic in odd:  # in inventory order, so that a partner on the same node is the nearest
        if unpaired := waiting[move(nic)[::-1]]:
            partner = partners[str(nic.end)] = unpaired.pop()
            partners[str(partner.end)] = nic
        else:
            waiting[move(nic)].append(nic)
    for nic in odd:
        peer, wanted = wiring.ports[nic.end].peer, move(nic)[1]
        assert peer
        if not wanted:
            message = f"it is cabled to {peer}, and the nodes around it disagree on its leaf"
            yield at(fabric, nic.end, Dispute("warn", message, "Set fabverify_cable_plan."))
            continue
        remedy = f"Move the cable from {peer} to a free port of {wanted}."
        # Where a leaf serves whole nodes, the last node may spill over to the next leaf by design.
        is_certain = len(set(patterns[nic.end.device].leaves.values())) > 1
        if (other := partners.get(str(nic.end))) and (its_peer := wiring.peer(other.end)):
            remedy, is_certain = swap_remedy(wiring, (peer, its_peer), (nic.end, other.end)), True
        message = f"it is cabled to {peer}, but its rail is on {wanted}"
        finding = Finding("fail" if is_certain else "warn", message, remedy, expected_from="peers")
        yield at(fabric, nic.end, finding)


def unheard_nics(fabric: Fabric) -> list[Nic]:
    """Active RoCE NICs that no switch has for a neighbour, though all switches could be asked."""
    readings = fabric.switches.values()
    if not readings or any(isinstance(reading.ports, Unknown) for reading in readings):
        return []
    nics = [nic for nic in fabric.wiring.nics.values() if nic.device.fabric == "roce"]
    unheard = [nic for nic in nics if nic.device.port.active and not fabric.wiring.peer(nic.end)]
    return [] if fabric.leaves_out_switches else unheard


UNHEARD = Finding(
    "error",
    "no switch of the inventory has it as an LLDP neighbour",
    "Run lldpd on the node, turn LLDP on for the port, or add its switch to the inventory.",
)


def _unheard(fabric: Fabric) -> Iterator[Placed]:
    return (at(fabric, nic.end, UNHEARD) for nic in unheard_nics(fabric))


@dataclass
class _Leaf:
    nics: list[Nic] = field(default_factory=list)
    down_gbps: float = 0
    uplinks: list[float] = field(default_factory=list)


@fabric_check("cabling.uplinks", READS, "subnets", "switches")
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
    return _or_else(found, fabric, "no leaf was read together with its spines")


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
    settings, count = leaf.nics[0].node.settings, len(leaf.uplinks)
    is_declared = "oversubscription" in settings.model_fields_set
    remedy = "Find the uplink that is down or slow, and reseat or replace its cable."
    if not sum(leaf.uplinks):
        message = f"it has no uplink, and other leaves have {usual_count}"
        return Finding("fail", message, remedy, expected_from="peers")
    ratio, designed = leaf.down_gbps / sum(leaf.uplinks), settings.oversubscription
    is_short, is_worse = count < usual_count, ratio > designed * _SLACK
    uplinks = counted(count, "uplink") + f" where other leaves have {usual_count}" * is_short
    finding = Finding(
        "pass",
        f"{uplinks}: {leaf.down_gbps:g} Gb/s of compute NICs over {sum(leaf.uplinks):g} is "
        f"{ratio:.3g}:1" + f", and the design is {designed:g}:1" * (is_worse or is_declared),
        value=round(ratio, 3),
        high=designed,
        expected_from="inventory" if is_declared else "default",
    )
    if is_worse and not is_short and not is_declared:
        remedy = f"{remedy} If this is the design, set fabverify_oversubscription."
        return replace(finding, status="warn", remedy=remedy)
    if is_worse or is_short:
        return replace(finding, status="fail" if is_worse else "warn", remedy=remedy)
    return finding
