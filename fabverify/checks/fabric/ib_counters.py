"""InfiniBand: the error counters of every port, before and after the benchmarks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fabverify.checks.counters import Counts
from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    with_passes,
)
from fabverify.checks.fabric.links import CHECK_CABLE, growth
from fabverify.checks.fabric.readings import Subnet
from fabverify.checks.fabric.subnets import (
    CHECK_MUTE_DEVICE,
    about_subnet,
    as_error,
    device_passes,
    ib_nics,
    unswept,
)
from fabverify.checks.figures import error_counters
from fabverify.facts.probe import Unknown, known
from fabverify.model.results import POSTFLIGHT, Finding
from fabverify.model.text import excerpt
from fabverify.switches.infiniband import ErrorCounts
from fabverify.switches.names import End


def counts_by_end(fabric: Fabric, subnet: Subnet, errors: ErrorCounts) -> Mapping[End, Counts]:
    at_address, by_node = fabric.wiring.at_address, subnet.topology.by_node
    ports = {by_node(address): counts for address, counts in errors.ports.items()}
    return {at_address[address]: ports[address] for address in ports.keys() & at_address}


def _unread(fabric: Fabric, subnet: Subnet, errors: ErrorCounts | Unknown | None) -> Finding | None:
    """Only switches and compute NICs must answer. Some other host may always be starting."""
    if not isinstance(errors, ErrorCounts):
        return as_error(errors or Unknown("the counters were not read again"))
    nodes = subnet.topology.nodes.values()
    guids = {nic.guid for nic in ib_nics(fabric)}
    ours = {excerpt(node.description) for node in nodes if node.is_switch or node.guid in guids}
    others = {excerpt(node.description) for node in nodes} - ours - {""}
    complaints = [line for line in errors.complaints if _device_in(line) not in others]
    if errors.nodes_read < len(subnet.topology.nodes) or complaints:
        detail = f"{errors.nodes_read} of {len(subnet.topology.nodes)} devices answered"
        message = f"some counters were not read: {complaints[0] if complaints else detail}"
        return Finding("error", message, CHECK_MUTE_DEVICE)
    return None


def _device_in(complaint: str) -> str:
    """As in "query failed on node03 mlx5_1, Lid 9 port 1"."""
    return complaint.partition(" failed on ")[2].rpartition(", ")[0]


def _on_cable(fabric: Fabric, end: End, finding: Finding) -> Iterator[Placed]:
    """A port with no cable gets no finding, and one that leads out of the cluster only warns."""
    wiring = fabric.wiring
    if peer := wiring.peer(end):
        near = wiring.owner(end, peer)
        is_ours = wiring.is_of_cluster(end, peer)
        yield at(fabric, near, finding if is_ours else replace(finding, status="warn"))


@fabric_check("ib.counters", "`ibqueryerrors`", "subnets")
def ib_counters(fabric: Fabric) -> Iterator[Placed]:
    """No error counter of a cabled port has reached its maximum. Lower counts may be years old, and
    are left to `ib.errors`.

    A full counter tells of a bad link, and hides any further errors.
    """
    yield from unswept(fabric)
    problems: list[Placed] = []
    passes = device_passes(fabric, "no error counter is full")
    remedy = f"Clear it with `perfquery -R` and run again. If it grows: {CHECK_CABLE.lower()}"
    for subnet in fabric.sweep.subnets:
        if unread := _unread(fabric, subnet, subnet.errors):
            passes = {}
            yield about_subnet(fabric, subnet, unread)
        if errors := known(subnet.errors):
            for end, counts in sorted(counts_by_end(fabric, subnet, errors).items()):
                if full := [n for n, c in counts.items() if c == error_counters()[n].sticks_at]:
                    message = f"{full[0]} is stuck at its maximum of {counts[full[0]]} on {end}"
                    problems += _on_cable(fabric, end, Finding("warn", message, remedy))
    yield from with_passes(problems, passes)


@fabric_check("ib.errors", "`ibqueryerrors`, again", "subnets", stage=POSTFLIGHT)
def ib_errors(fabric: Fabric) -> Iterator[Placed]:
    """No port's error counters have grown since the subnet was swept, beyond what is normal.

    Errors between switches show on no node.
    """
    yield from unswept(fabric)
    problems: list[Placed] = []
    passes = device_passes(fabric, "no error counter grew beyond what is normal")
    for subnet in fabric.sweep.subnets:
        unread_before = _unread(fabric, subnet, subnet.errors)
        if unread := unread_before or _unread(fabric, subnet, subnet.later_errors):
            passes = {}
            yield replace(about_subnet(fabric, subnet, unread), evidence=subnet.later_evidence)
        grown = _grown(fabric, subnet, was_read_whole=not unread_before)
        problems += (replace(placed, evidence=subnet.later_evidence) for placed in grown)
    yield from with_passes(problems, passes)


def _grown(fabric: Fabric, subnet: Subnet, *, was_read_whole: bool) -> Iterator[Placed]:
    first = known(subnet.errors)
    last = known(subnet.later_errors)
    if not first or not last:
        return
    before = counts_by_end(fabric, subnet, first)
    for end, after in sorted(counts_by_end(fabric, subnet, last).items()):
        # A port with no errors is not listed. Nor is one that did not answer, and its counts may
        # be years old.
        if end not in before and not was_read_whole:
            continue
        if finding := growth(before.get(end, {}), after, error_counters(), end):
            yield from _on_cable(fabric, end, finding)
