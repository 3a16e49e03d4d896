"""What InfiniBand and Ethernet links are judged by alike: their rate and their error counters."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from fabverify.checks.counters import Counts, excess_growth
from fabverify.checks.fabric.wiring import Wiring
from fabverify.checks.figures import ErrorCounter
from fabverify.model.results import ExpectedFrom, Finding
from fabverify.switches.names import End

CHECK_CABLE = "Reseat the cable at both ends and clean its connectors; if that fails, replace it."


def usual(values: Iterable[float]) -> float | None:
    """The most common, and of those the highest."""
    votes = Counter(values)
    return max(votes, key=lambda value: (votes[value], value), default=None)


def trunk_rates(wiring: Wiring, cables: Iterable[tuple[End, End]]) -> dict[End, float]:
    """The rate that each link between switches is held to, by its first end.

    The uplinks of compute leaves are one kind, and links between two leaves another. Further off,
    a storage or management switch may be slower by design, so there both ends must do better.
    """
    leaves = {peer.device for peer in map(wiring.peer, wiring.nics) if peer}
    trunks = [
        (near, len(ends & leaves), ends)
        for near, far in cables
        if (ends := {near.device, far.device}) <= wiring.switches
    ]
    rates: defaultdict[int | str, list[float]] = defaultdict(list)
    for near, kind, ends in trunks:
        keys: list[int | str] = [kind, *ends]
        for key in keys:
            rates[key] += filter(None, [wiring.ports[near].gbps])
    most = {key: usual(values) or 0 for key, values in rates.items()}
    return {
        near: most[kind] if kind else min(most[end] for end in ends) for near, kind, ends in trunks
    }


def slow_link(
    wiring: Wiring, near: End, far: End, trunks: Mapping[End, float], how: str
) -> Finding | None:
    """A link to anything but a compute NIC or a switch has no rate to be held to."""
    rate = wiring.ports[near].gbps
    source: ExpectedFrom | None = "peers"
    wanted = trunks.get(near)
    if near in wiring.nics and (expected := wiring.nics[near].node.expected.nic_gbps):
        is_bonded = near.port != wiring.nics[near].name  # its rate may be that of all members
        wanted, source = None if is_bonded else expected.value, expected.source
    if not rate or not wanted or rate >= wanted:
        return None
    message = f"the link to {far} runs at {rate:g} Gb/s{how}, expected {wanted:g}"
    remedy = f"{CHECK_CABLE} Check the speed that is set on both ports."
    return Finding(
        "fail" if source else "warn", message, remedy, None, rate, wanted, None, "Gb/s", source
    )


def growth(
    before: Counts, after: Counts, kinds: Mapping[str, ErrorCounter], port: End
) -> Finding | None:
    return excess_growth(before, after, kinds, CHECK_CABLE, f" on {port}")
