"""InfiniBand, in band: every subnet is swept from one of its nodes, with no login to a switch."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    lacking,
    not_applicable,
    with_passes,
)
from fabverify.checks.fabric.links import CHECK_CABLE, Counts, growth, slow_link, trunk_rates
from fabverify.checks.fabric.planned import planned_peers
from fabverify.checks.fabric.readings import Subnet
from fabverify.checks.fabric.wiring import Nic
from fabverify.checks.figures import error_counters
from fabverify.facts.probe import Unknown, known
from fabverify.model.results import POSTFLIGHT, Finding
from fabverify.model.text import counted, excerpt
from fabverify.switches.infiniband import ErrorCounts, PortState
from fabverify.switches.names import End

_IDLE_STATES = ("Polling", "Disabled", "Sleep", "LinkUp")
_START_MANAGER = "Start opensm on one node, or check UFM or the switch that should run it."
_WAKE = "Check that device's power and health; a switch that forwards but is mute needs a restart."


def _unswept(fabric: Fabric) -> Iterator[Placed]:
    """What every check of a subnet gives in its place, if there is none."""
    if fabric.sweep.lack:
        yield lacking(fabric.sweep.lack, fabric.infiniband_hosts, fabric.sweep.evidence)
    elif not fabric.sweep.subnets:
        yield not_applicable("there is no InfiniBand fabric")


def _nics(fabric: Fabric) -> list[Nic]:
    return [nic for nic in fabric.wiring.nics.values() if nic.device.fabric == "ib"]


def _of_subnet(fabric: Fabric, subnet: Subnet, finding: Finding) -> Placed:
    number = next(n for n, each in enumerate(fabric.sweep.subnets, 1) if each is subnet)
    hosts = (nic.end.device for nic in _nics(fabric) if nic.guid in subnet.topology.nodes)
    item = f"subnet{number}" if number > 1 else None
    about = tuple(dict.fromkeys(hosts)) or (subnet.host,)
    return Placed(replace(finding, item=item), about, evidence=subnet.evidence)


def _error(lack: Unknown) -> Finding:
    return Finding("error", lack.unknown, lack.remedy)


def _states(fabric: Fabric, subnet: Subnet) -> Iterator[tuple[End, PortState]]:
    for address, state in (known(subnet.states) or {}).items():
        if end := fabric.wiring.at_address.get(subnet.topology.by_node(address)):
            yield end, state


def _cables(fabric: Fabric) -> list[tuple[End, End]]:
    wiring = fabric.wiring
    return [cable for cable in wiring.cables() if wiring.ports[cable[0]].subnet is not None]


def _passes(fabric: Fabric, message: str) -> dict[str, Finding]:
    """For each node and switch that a link was seen on."""
    wiring, passed = fabric.wiring, Finding("pass", message)
    ends = (end for cable in _cables(fabric) for end in cable)
    return {e.device: passed for e in ends if e in wiring.nics or e.device in wiring.switches}


def _hidden(fabric: Fabric) -> list[Nic]:
    """Those that have a link, by their own account, and that no sweep reached."""
    unseen = (nic for nic in _nics(fabric) if not fabric.wiring.peer(nic.end))
    return [nic for nic in unseen if nic.device.port.physical_state == "LinkUp"]


@fabric_check("ib.discovery", "`ibnetdiscover`, `iblinkinfo`", "subnets")
def ib_discovery(fabric: Fabric) -> Iterator[Placed]:
    """Whatever is at the far end of a live link answers. A mute device fails if compute NICs are
    out of sight, and is an error otherwise.

    These programs exit 0 when a switch does not answer, and say nothing of what is behind it.
    """
    yield from _unswept(fabric)
    planned, hides_nics = planned_peers(fabric), bool(_hidden(fabric))
    for subnet in fabric.sweep.subnets:
        mute = [end for end, state in _states(fabric, subnet) if state.faces_silence]
        for end in mute:
            far = f"{planned[end].device}, by the plan," if end in planned else "the far end"
            message = f"the link is up, but {far} does not answer, so the sweep is partial"
            finding = Finding("fail" if hides_nics else "error", message, _WAKE)
            yield at(fabric, end, finding, planned.get(end))
        if not mute:
            yield _of_subnet(fabric, subnet, _completeness(subnet))


def _unread_states(subnet: Subnet) -> Finding | None:
    """iblinkinfo makes a sweep of its own, which may be partial where the first was whole."""
    if isinstance(subnet.states, Unknown):
        return _error(subnet.states)
    read, links = set(map(subnet.topology.by_node, subnet.states)), subnet.topology.links
    if missed := {frozenset((at, to.far)) for at, to in links.items() if not {at, to.far} & read}:
        return Finding("error", f"iblinkinfo left out {counted(len(missed), 'link')}", _WAKE)
    return None


def _completeness(subnet: Subnet) -> Finding:
    if complaints := subnet.topology.complaints:
        return Finding("error", f"the sweep is partial: {complaints[0]}", _WAKE)
    if lack := _unread_states(subnet):
        return lack
    nodes = [node for node in subnet.topology.nodes.values() if not node.is_inside_switch]
    if len(nodes) < 2:
        message = f"nothing is seen from {subnet.host} {subnet.adapter}"
        return Finding("error", message, "Check its link. A virtual function may not sweep.")
    switches = sum(node.is_switch for node in nodes)
    adapters = counted(len(nodes) - switches, "adapter")
    return Finding("pass", f"{adapters} and {switches} switch{'es' * (switches != 1)} answered")


@fabric_check("ib.manager", "`sminfo`, `saquery SMIR`", "subnets")
def ib_manager(fabric: Fabric) -> Iterator[Placed]:
    """Each subnet has exactly one master subnet manager, and it answers.

    Ports stay active after it has stopped, until the first link changes and nothing reroutes.
    """
    yield from _unswept(fabric)
    for subnet in fabric.sweep.subnets:
        yield _of_subnet(fabric, subnet, _manager(fabric, subnet))


def _manager(fabric: Fabric, subnet: Subnet) -> Finding:
    def named(guid: int) -> str:
        end = fabric.wiring.at_address.get(subnet.topology.by_node((guid, 1)))
        return end.device if end else f"0x{guid:016x}"

    managers = subnet.answering
    masters = sorted(named(manager.guid) for manager in managers if manager.is_master)
    if not managers and isinstance(subnet.manager, Unknown):
        return _error(subnet.manager)
    if not masters:
        message = "no subnet manager is master" if managers else "no subnet manager answers"
        return Finding("fail", message, _START_MANAGER, value=0, low=1, high=1)
    ports = (nic.device.port for nic in _nics(fabric) if nic.guid in subnet.topology.nodes)
    obeyed = sorted({port.sm_lid for port in ports if port.active and port.sm_lid})
    if (count := max(len(masters), len(obeyed))) > 1:
        where = masters if len(masters) > 1 else [f"LID {lid}" for lid in obeyed]
        message = f"{count} subnet managers are master: {', '.join(where)}"
        remedy = "Stop all but one, or give them the same SM_Key so that one gives way."
        return Finding("fail", message, remedy, value=count, low=1, high=1)
    standby = len(managers) - 1 if known(subnet.managers) else "an unknown number"
    return Finding("pass", f"the master is on {masters[0]}, with {standby} on standby")


@fabric_check("ib.presence", "`ibnetdiscover`", "subnets")
def ib_presence(fabric: Fabric) -> Iterator[Placed]:
    """Every compute NIC is found in the fabric, on the same subnet as the rest of its rail.

    A port can be active and still be cut off from its partners.
    """
    yield from _unswept(fabric)
    if not fabric.sweep.subnets:
        return
    passes = dict.fromkeys(
        fabric.infiniband_hosts, Finding("pass", "every compute NIC is in the fabric")
    )
    yield from with_passes([*_absent(fabric), *_unseen(fabric), *_cut_off(fabric)], passes)


def _absent(fabric: Fabric) -> Iterator[Placed]:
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


def _unseen(fabric: Fabric) -> Iterator[Placed]:
    planned = planned_peers(fabric)
    is_partial = any(subnet.topology.complaints for subnet in fabric.sweep.subnets)
    reached = {nic.end.device for nic in _nics(fabric) if fabric.wiring.peer(nic.end)}
    for nic in _nics(fabric):
        if fabric.wiring.peer(nic.end):
            continue
        if nic.device.port.physical_state != "LinkUp":
            finding = Finding(
                "fail", "it is not in the fabric: it has no link", CHECK_CABLE, value=0, low=1
            )
        elif is_partial:
            finding = Finding("error", "it has a link, but the partial sweep missed it", _WAKE)
        elif not nic.guid:
            finding = Finding("error", "sysfs gives no GUID to find it by", "Read it with ibstat.")
        elif nic.end.device not in reached:
            remedy = "If the node is in a fabric of its own, give it infiniband-diags and root."
            finding = Finding("error", "no sweep has reached any NIC of the node", remedy)
        else:
            remedy = "Follow its cable: it leads to another fabric, or to a switch with no uplink."
            finding = Finding("fail", "it has a link, but it is not in the fabric", remedy)
        yield at(fabric, nic.end, finding, planned.get(nic.end))


def _cut_off(fabric: Fabric) -> Iterator[Placed]:
    """Each rail may have a subnet of its own, and one inventory may hold two clusters."""
    subnets: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
    linked = [nic for nic in _nics(fabric) if fabric.wiring.peer(nic.end)]
    for nic in linked:
        subnets[nic.end.device][nic.rail] = fabric.wiring.ports[nic.end].subnet
    shapes = Counter(tuple(rails.items()) for rails in subnets.values())

    def usual_subnet(own: tuple[tuple[str, int | None], ...], rail: str) -> int | None:
        reached = {subnet for _, subnet in own}
        votes: Counter[int | None] = Counter()
        for shape, count in shapes.items():
            if reached & {subnet for _, subnet in shape} and rail in dict(shape):
                votes[dict(shape)[rail]] += count
        return max(votes, key=lambda subnet: (votes[subnet], -(subnet or 0)))

    wanted = {(own, rail): usual_subnet(own, rail) for own in shapes for rail, _ in own}
    for nic in linked:
        own = subnets[nic.end.device]
        if own[nic.rail] != wanted[tuple(own.items()), nic.rail]:
            message = "it is on another subnet than the same NIC of its peers"
            remedy = "Check that it is cabled to the right switch, and that switch's uplinks."
            yield at(fabric, nic.end, Finding("fail", message, remedy, expected_from="peers"))


@fabric_check("ib.links", "`ibnetdiscover`, `iblinkinfo`", "subnets")
def ib_links(fabric: Fabric) -> Iterator[Placed]:
    """Every link is active. One to a compute NIC has the expected rate, and one between switches
    is as wide and as fast as most of its kind.

    Routing gives a link at 1x as much traffic as any other, so it slows every job that crosses it.
    """
    yield from _unswept(fabric)
    passes = _passes(fabric, "its links are active, at full width and speed")
    for subnet in fabric.sweep.subnets:
        if lack := _unread_states(subnet):
            passes = {}
            yield _of_subnet(fabric, subnet, lack)
    problems = [*_slow(fabric), *_inactive(fabric)]
    # A node whose NIC was not seen has not been seen to be right.
    unseen = {nic.end.device for nic in _nics(fabric) if not fabric.wiring.peer(nic.end)}
    some = Finding("pass", "those of its links that were found are at full width and speed")
    yield from with_passes(problems, {d: some if d in unseen else f for d, f in passes.items()})


def _slow(fabric: Fabric) -> Iterator[Placed]:
    wiring = fabric.wiring
    by_subnet: defaultdict[int, list[tuple[End, End]]] = defaultdict(list)
    for cable in _cables(fabric):
        by_subnet[wiring.ports[cable[0]].subnet or 0].append(cable)
    for number, cables in by_subnet.items():
        links, trunks = fabric.sweep.subnets[number].topology.links, trunk_rates(wiring, cables)
        for near, far in cables:
            link = links[wiring.ports[near].address or (0, 0)]
            trained = f"{link.lanes}x {link.speed}"
            if link.gbps is None:
                message = f"the link to {far} is {trained}, which is no known speed"
                yield at(fabric, near, Finding("error", message, "Update infiniband-diags."))
            elif finding := slow_link(wiring, near, far, trunks, f" ({trained})"):
                yield at(fabric, near, finding)


def _inactive(fabric: Fabric) -> Iterator[Placed]:
    wiring = fabric.wiring
    for subnet in fabric.sweep.subnets:
        states = list(_states(fabric, subnet))
        if states and all(state.state != "Active" for _, state in states):
            yield _of_subnet(fabric, subnet, Finding("fail", "no link is active", _START_MANAGER))
            continue
        for end, state in states:
            peer = wiring.peer(end)
            near = wiring.owner(end, peer) if peer else end
            if peer and state.state != "Active":
                is_ours = near in wiring.nics or {end.device, peer.device} <= wiring.switches
                message = f"the link to {wiring.peer(near)} is in state {state.state}"
                remedy = "Look in the subnet manager's log for why it has not configured the link."
                yield at(fabric, near, Finding("fail" if is_ours else "warn", message, remedy))
            elif state.state == "Down" and state.physical not in _IDLE_STATES:
                message = f"the link is down, in {state.physical}"
                yield at(fabric, end, Finding("warn", message, CHECK_CABLE))


def counts_by_end(fabric: Fabric, subnet: Subnet, errors: ErrorCounts) -> Mapping[End, Counts]:
    at_address, by_node = fabric.wiring.at_address, subnet.topology.by_node
    ports = {by_node(address): counts for address, counts in errors.ports.items()}
    return {at_address[address]: ports[address] for address in ports.keys() & at_address}


def _unread(fabric: Fabric, subnet: Subnet, errors: ErrorCounts | Unknown | None) -> Finding | None:
    """Only switches and compute NICs must answer. Some other host may always be starting."""
    if not isinstance(errors, ErrorCounts):
        return _error(errors or Unknown("the counters were not read again"))
    nodes, guids = subnet.topology.nodes.values(), {nic.guid for nic in _nics(fabric)}
    ours = {excerpt(node.description) for node in nodes if node.is_switch or node.guid in guids}
    others = {excerpt(node.description) for node in nodes} - ours - {""}
    complaints = [
        line
        for line in errors.complaints
        if line.partition(" failed on ")[2].rpartition(", ")[0] not in others
    ]
    if errors.nodes_read < len(subnet.topology.nodes) or complaints:
        detail = f"{errors.nodes_read} of {len(subnet.topology.nodes)} devices answered"
        message = f"some counters were not read: {complaints[0] if complaints else detail}"
        return Finding("error", message, _WAKE)
    return None


def _on_cable(fabric: Fabric, end: End, finding: Finding) -> Iterator[Placed]:
    """A port with no cable, or with a stranger's, is no part of the cluster."""
    wiring = fabric.wiring
    if peer := wiring.peer(end):
        near = wiring.owner(end, peer)
        is_ours = near in wiring.nics or {end.device, peer.device} <= wiring.switches
        yield at(fabric, near, finding if is_ours else replace(finding, status="warn"))


@fabric_check("ib.counters", "`ibqueryerrors`", "subnets")
def ib_counters(fabric: Fabric) -> Iterator[Placed]:
    """No error counter of a cabled port has reached its maximum. Lower counts may be years old, and
    are left to `ib.errors`.

    A full counter tells of a bad link, and hides any further errors.
    """
    yield from _unswept(fabric)
    problems: list[Placed] = []
    passes = _passes(fabric, "no error counter is full")
    remedy = f"Clear it with `perfquery -R` and run again. If it grows: {CHECK_CABLE.lower()}"
    for subnet in fabric.sweep.subnets:
        if unread := _unread(fabric, subnet, subnet.errors):
            passes = {}
            yield _of_subnet(fabric, subnet, unread)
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
    yield from _unswept(fabric)
    problems: list[Placed] = []
    passes = _passes(fabric, "no error counter grew beyond what is normal")
    for subnet in fabric.sweep.subnets:
        unread = _unread(fabric, subnet, subnet.errors)
        if unread := unread or _unread(fabric, subnet, subnet.later_errors):
            passes = {}
            yield replace(_of_subnet(fabric, subnet, unread), evidence=subnet.later_evidence)
        if (first := known(subnet.errors)) and (last := known(subnet.later_errors)):
            before = counts_by_end(fabric, subnet, first)
            for end, after in sorted(counts_by_end(fabric, subnet, last).items()):
                if finding := growth(before.get(end, {}), after, error_counters(), end):
                    on_cable = _on_cable(fabric, end, finding)
                    problems += (replace(p, evidence=subnet.later_evidence) for p in on_cable)
    yield from with_passes(problems, passes)
