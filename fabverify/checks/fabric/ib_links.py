"""InfiniBand: the state, width and speed of every link."""

from collections import defaultdict
from collections.abc import Iterator

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    with_passes,
)
from fabverify.checks.fabric.links import CHECK_CABLE, slow_link, trunk_rates
from fabverify.checks.fabric.subnets import (
    START_MANAGER,
    about_subnet,
    device_passes,
    ib_cables,
    ib_nics,
    port_states,
    unread_states,
    unswept,
)
from fabverify.model.results import Finding
from fabverify.switches.names import End

_IDLE_STATES = ("Polling", "Disabled", "Sleep", "LinkUp")


@fabric_check("ib.links", "`ibnetdiscover`, `iblinkinfo`", "subnets")
def ib_links(fabric: Fabric) -> Iterator[Placed]:
    """Every link is active. One to a compute NIC has the expected rate, and one between switches
    is as wide and as fast as most of its kind.

    Routing gives a link at 1x as much traffic as any other, so it slows every job that crosses it.
    """
    yield from unswept(fabric)
    passes = device_passes(fabric, "its links are active, at full width and speed")
    for subnet in fabric.sweep.subnets:
        if lack := unread_states(subnet):
            passes = {}
            yield about_subnet(fabric, subnet, lack)
    problems = [*_slow(fabric), *_inactive(fabric)]
    # A node whose NIC was not seen has not been seen to be right.
    unseen = {nic.end.device for nic in ib_nics(fabric) if not fabric.wiring.peer(nic.end)}
    in_part = Finding("pass", "those of its links that were found are at full width and speed")
    passes |= dict.fromkeys(passes.keys() & unseen, in_part)
    yield from with_passes(problems, passes)


def _slow(fabric: Fabric) -> Iterator[Placed]:
    wiring = fabric.wiring
    by_subnet: defaultdict[int, list[tuple[End, End]]] = defaultdict(list)
    for cable in ib_cables(fabric):
        by_subnet[wiring.ports[cable[0]].subnet or 0].append(cable)
    for number, cables in by_subnet.items():
        links = fabric.sweep.subnets[number].topology.links
        trunks = trunk_rates(wiring, cables)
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
        states = list(port_states(fabric, subnet))
        if states and all(state.state != "Active" for _, state in states):
            yield about_subnet(fabric, subnet, Finding("fail", "no link is active", START_MANAGER))
            continue
        for end, state in states:
            peer = wiring.peer(end)
            near = wiring.owner(end, peer) if peer else end
            if peer and state.state != "Active":
                is_ours = wiring.is_of_cluster(end, peer)
                message = f"the link to {wiring.peer(near)} is in state {state.state}"
                remedy = "Look in the subnet manager's log for why it has not configured the link."
                yield at(fabric, near, Finding("fail" if is_ours else "warn", message, remedy))
            elif state.state == "Down" and state.physical not in _IDLE_STATES:
                message = f"the link is down, in {state.physical}"
                yield at(fabric, end, Finding("warn", message, CHECK_CABLE))
