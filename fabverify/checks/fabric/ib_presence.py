"""InfiniBand: whether every compute NIC is in the fabric, and on the right subnet."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fabverify.checks.fabric.cabling_plan import planned_peers
from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    lacking,
    with_passes,
)
from fabverify.checks.fabric.links import CHECK_CABLE
from fabverify.checks.fabric.subnets import (
    CHECK_MUTE_DEVICE,
    ib_nics,
    unswept,
)
from fabverify.facts.probe import Unknown
from fabverify.model.results import Finding
from fabverify.switches.names import End

_Attachment = tuple[tuple[str, int | None], ...]  # each rail of a node, with its subnet


@fabric_check("ib.presence", "`ibnetdiscover`", "subnets")
def ib_presence(fabric: Fabric) -> Iterator[Placed]:
    """Every compute NIC is found in the fabric, on the same subnet as the rest of its rail.

    A port can be active and still be cut off from its partners.
    """
    yield from unswept(fabric)
    if not fabric.sweep.subnets:
        return
    passes = dict.fromkeys(
        fabric.infiniband_hosts, Finding("pass", "every compute NIC is in the fabric")
    )
    yield from with_passes(
        [*_missing_adapters(fabric), *_not_swept(fabric), *_on_wrong_subnet(fabric)], passes
    )


def _missing_adapters(fabric: Fabric) -> Iterator[Placed]:
    wiring, planned = fabric.wiring, planned_peers(fabric)
    for name, node in fabric.nodes.items():
        if not node.expected.fabric or node.expected.fabric.value != "ib":
            continue
        if isinstance(node.facts.rdma, Unknown):
            yield lacking(node.facts.rdma, name)
            continue
        for wanted in node.expected.nics.value:
            if End(name, wanted) not in wiring.nics:
                finding = Finding(
                    "fail", "the node has no such adapter", "Compare with `ibstat`.", value=0, low=1
                )
                yield at(fabric, End(name, wanted), finding, planned.get(End(name, wanted)))


def _not_swept(fabric: Fabric) -> Iterator[Placed]:
    planned = planned_peers(fabric)
    is_partial = any(subnet.topology.complaints for subnet in fabric.sweep.subnets)
    reached = {nic.end.device for nic in ib_nics(fabric) if fabric.wiring.peer(nic.end)}
    for nic in ib_nics(fabric):
        if fabric.wiring.peer(nic.end):
            continue
        if nic.device.port.physical_state != "LinkUp":
            finding = Finding(
                "fail", "it is not in the fabric: it has no link", CHECK_CABLE, value=0, low=1
            )
        elif is_partial:
            finding = Finding(
                "error", "it has a link, but the partial sweep missed it", CHECK_MUTE_DEVICE
            )
        elif not nic.guid:
            finding = Finding("error", "sysfs gives no GUID to find it by", "Read it with ibstat.")
        elif nic.end.device not in reached:
            remedy = "If the node is in a fabric of its own, give it infiniband-diags and root."
            finding = Finding("error", "no sweep has reached any NIC of the node", remedy)
        else:
            remedy = "Follow its cable: it leads to another fabric, or to a switch with no uplink."
            finding = Finding("fail", "it has a link, but it is not in the fabric", remedy)
        yield at(fabric, nic.end, finding, planned.get(nic.end))


def _on_wrong_subnet(fabric: Fabric) -> Iterator[Placed]:
    """Each rail may have a subnet of its own, and one inventory may hold two clusters."""
    linked = [nic for nic in ib_nics(fabric) if fabric.wiring.peer(nic.end)]
    subnets: defaultdict[str, dict[str, int | None]] = defaultdict(dict)  # by node, then by rail
    for nic in linked:
        subnets[nic.end.device][nic.rail] = fabric.wiring.ports[nic.end].subnet
    # Nodes that are attached alike vote together, which keeps this linear in the nodes.
    attachments = Counter(tuple(rails.items()) for rails in subnets.values())
    usual = {own: _usual_subnets(own, attachments) for own in attachments}
    for nic in linked:
        own = subnets[nic.end.device]
        if own[nic.rail] != usual[tuple(own.items())][nic.rail]:
            message = "it is on another subnet than the same NIC of its peers"
            remedy = "Check that it is cabled to the right switch, and that switch's uplinks."
            yield at(fabric, nic.end, Finding("fail", message, remedy, expected_from="peers"))


def _usual_subnets(own: _Attachment, attachments: Counter[_Attachment]) -> dict[str, int | None]:
    """For each rail, by the vote of the nodes that share any subnet with this one."""
    reached = {subnet for _, subnet in own}
    votes: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
    for other, nodes in attachments.items():
        if any(subnet in reached for _, subnet in other):
            for rail, subnet in other:
                votes[rail][subnet] += nodes

    def winner(count: Counter[int | None]) -> int | None:
        return max(count, key=lambda subnet: (count[subnet], -(subnet or 0)))  # a tie: the first

    return {rail: winner(count) for rail, count in votes.items()}
