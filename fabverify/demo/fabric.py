"""The simulated fabric: a leaf for each rail of each leaf group, under two or more spines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fabverify.demo.node import Nic, SimulatedNode

_MOST_PORTS = 254  # that InfiniBand can number on one switch
_TRUNK_GBPS = 400


@dataclass(frozen=True)
class Cable:
    """From a NIC or a leaf's uplink, up to a port of a switch."""

    lower: tuple[str, int]  # a node and the index of its NIC, or a leaf and its port
    upper: tuple[str, int]
    node: SimulatedNode | None = None

    @property
    def nic(self) -> Nic | None:
        return self.node.nics[self.lower[1]] if self.node else None

    @property
    def up(self) -> bool:
        return not self.nic or self.nic.up

    @property
    def gbps(self) -> int:
        return self.nic.rate_gbps if self.nic else _TRUNK_GBPS


@dataclass(frozen=True)
class SimulatedSwitch:
    name: str
    number: int
    ports: dict[int, Cable] = field(default_factory=dict)

    @property
    def is_spine(self) -> bool:
        return self.name.startswith("spine")

    def far_end(self, port: int) -> tuple[str, int]:
        cable = self.ports[port]
        return cable.lower if cable.upper == (self.name, port) else cable.upper


def planned_cables(nodes: Sequence[SimulatedNode]) -> Iterator[Cable]:
    groups = [[n for n in nodes if n.leaf == leaf] for leaf in sorted({n.leaf for n in nodes})]
    width, rails = max(map(len, groups)), len(nodes[0].nics)
    spines = max(2, math.ceil(len(groups) * rails * width / _MOST_PORTS))
    for number in range(len(groups) * rails):
        leaf, (group, rail) = f"leaf{number + 1:02}", divmod(number, rails)
        for port, node in enumerate(groups[group], 1):
            yield Cable((node.name, rail), (leaf, port), node)
        for uplink in range(width):
            place, spine = divmod(number * width + uplink, spines)
            yield Cable((leaf, width + 1 + uplink), (f"spine{spine + 1:02}", place + 1))


def laid_cables(nodes: Sequence[SimulatedNode]) -> list[Cable]:
    """A swapped NIC has changed cables with the other NIC of its pair."""
    planned = {cable.lower: cable for cable in planned_cables(nodes)}

    def laid(cable: Cable) -> Cable:
        host, rail = cable.lower
        other = rail ^ 1  # the pairs are 0 and 1, 2 and 3, and so on
        if cable.node and (cable.node.nics[rail].swapped or cable.node.nics[other].swapped):
            return replace(cable, upper=planned[host, other].upper)
        return cable

    return list(map(laid, planned.values()))


def switches_of(cables: Sequence[Cable]) -> dict[str, SimulatedSwitch]:
    names = sorted({cable.upper[0] for cable in cables})
    switches = {name: SimulatedSwitch(name, number) for number, name in enumerate(names, 1)}
    for cable in cables:
        for device, port in (cable.lower, cable.upper):
            if device in switches:
                switches[device].ports[port] = cable
    return switches


def port_name(switch: str, port: int, fabric: str) -> str:
    """EOS counts ports from 1, and SONiC counts lanes from 0."""
    if fabric == "ib":
        return str(port)
    return f"Ethernet{8 * (port - 1)}" if switch.startswith("spine") else f"Ethernet{port}/1"


def cable_plan(nodes: Sequence[SimulatedNode], fabric: str) -> str:
    rows = ["Source,Source port,Destination,Destination port"]
    for cable in planned_cables(nodes):
        lower = cable.nic.name if cable.nic else port_name(*cable.lower, fabric)
        rows.append(f"{cable.lower[0]},{lower},{cable.upper[0]},{port_name(*cable.upper, fabric)}")
    return "\n".join(rows) + "\n"
