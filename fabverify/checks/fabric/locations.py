"""Where each node and NIC is plugged in, for grouping benchmarks and for locating culprits."""

from collections.abc import Mapping

from fabverify.checks.counters import Counts
from fabverify.checks.fabric.cabling_plan import planned_peers
from fabverify.checks.fabric.check import Fabric
from fabverify.checks.fabric.ib_counters import counts_by_end
from fabverify.checks.fabric.pattern import leaves_found, patterns_of
from fabverify.facts.probe import known
from fabverify.switches.names import End


def leaf_groups(fabric: Fabric) -> dict[str, str]:
    """Nodes under the same leaves have the same name, whatever one odd or dead cable does."""
    patterns = patterns_of(leaves_found(fabric.wiring))
    return {host: pattern.name for host, pattern in patterns.items()}


def switch_ports(fabric: Fabric) -> dict[tuple[str, str], str]:
    """For each node's NIC, its switch port and that port's latest counters, in words."""
    wiring = fabric.wiring
    planned = planned_peers(fabric)
    counts = _latest_counts(fabric)
    places: dict[tuple[str, str], list[str]] = {}
    for end, nic in wiring.nics.items():
        if peer := wiring.peer(end):
            words = f"{peer} ({_in_words(counts.get(peer))})"
        elif end in planned:
            words = f"{planned[end]} (by the plan)"
        else:
            continue
        for name in {nic.name, nic.device.name}:
            places.setdefault((end.device, name), []).append(words)
    return {nic: " and ".join(ports) for nic, ports in places.items()}


def _latest_counts(fabric: Fabric) -> Mapping[End, Counts]:
    counts: dict[End, Counts] = {}
    for subnet in fabric.sweep.subnets:
        if errors := known(subnet.later_errors) or known(subnet.errors):
            if not errors.complaints:
                ends = map(fabric.wiring.at_address.get, subnet.topology.links)
                counts |= {end: {} for end in ends if end}
            counts |= counts_by_end(fabric, subnet, errors)
    for name, reading in fabric.switches.items():
        ports = known(reading.later_ports) or known(reading.ports) or {}
        counts |= {End(name, port.name): port.counters for port in ports.values() if port.counters}
    return counts


def _in_words(counts: Counts | None) -> str:
    if counts is None:
        return "counters not read"
    return ", ".join(f"{name} {count}" for name, count in counts.items() if count) or "no errors"
