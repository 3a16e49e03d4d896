"""How long a simulated collective takes: bytes over the slowest link, plus a cost for each hop.

It shares nothing with the product's model of expected bandwidth, which must not mark its own work.
"""

from collections.abc import Sequence

from fabverify.demo.node import Nic, SimulatedNode

# Payload in bytes per second
_NVLINK = 18 * 20.5e9
_SWITCH_REDUCTION_GAIN = 1.3
_PCIE_LANE = 3.1e9
_TCP = 3.2e9
_WIRE_PAYLOAD = 0.965 / 8 * 1e9  # for each Gb/s
_LAUNCH_SECONDS = 30e-6
_HOP_SECONDS = 6e-6


def bus_factor(collective: str, ranks: int) -> float:
    return (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks


def seconds(
    nodes: Sequence[SimulatedNode], collective: str, size: int, *, ring: bool, tcp: bool
) -> float:
    ranks = sum(node.gpus for node in nodes)
    rate = _NVLINK * min(node.nvlink_health for node in nodes)
    reduces_in_switch = collective == "all_reduce" and not ring and len(nodes) <= 2
    if reduces_in_switch:
        rate *= _SWITCH_REDUCTION_GAIN
    if len(nodes) > 1:
        network = _TCP if tcp else min(map(_network_rate, nodes))
        if len({node.leaf for node in nodes}) > 1:
            network *= min(node.uplink_health for node in nodes)
        if reduces_in_switch:  # the buffer then crosses the network only once
            network *= bus_factor(collective, ranks)
        if collective == "alltoall":  # nothing is gained by adding a node's NICs together
            network *= (ranks - 1) / (ranks - nodes[0].gpus) / nodes[0].gpus
        rate = min(rate, network)
    hops = ranks if ring or collective != "all_reduce" else 4 * ranks.bit_length()
    return _LAUNCH_SECONDS + hops * _HOP_SECONDS + size * bus_factor(collective, ranks) / rate


def _network_rate(node: SimulatedNode) -> float:
    """The slowest rail gates them all. A GPU whose NIC is down shares its neighbour's."""
    working = [nic_rate(nic) for nic in node.nics if nic.up]
    sharing = 1 if len(working) == len(node.nics) else 2
    return min(working) / sharing * node.gpus


def nic_rate(nic: Nic) -> float:
    return min(nic.rate_gbps * _WIRE_PAYLOAD, nic.pcie_lanes * _PCIE_LANE)
