"""Tells the compute NICs from those for storage and management, where none are declared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fabverify.facts.node import NodeFacts
from fabverify.facts.pci import PciDevice
from fabverify.facts.probe import known
from fabverify.facts.rdma import RdmaDevice
from fabverify.model.benchmarks import Fabric


@dataclass(frozen=True, slots=True)
class Candidates:
    nics: tuple[RdmaDevice, ...]
    are_near_gpus: bool  # if not, they are no more than the node's fastest kind


def candidates_of(facts: NodeFacts, fabric: Fabric | None) -> Candidates:
    """The kind of adapter that shares PCIe switches with the most GPUs, links up or not.

    Virtual machines and Grace systems show no such switches; there it is the fastest kind.
    """
    devices, pci = known(facts.rdma) or (), known(facts.pci) or {}
    devices = tuple(device for device in devices if fabric and device.fabric == fabric) or devices
    gpus = [device for device in pci.values() if device.is_gpu]

    def gpus_near(nics: Iterable[RdmaDevice]) -> int:
        places = [pci[nic.pci] for nic in nics if nic.pci and nic.pci in pci]
        return sum(any(map(gpu.is_near, places)) for gpu in gpus)

    near_kinds = _kinds(device for device in devices if gpus_near([device]))
    best = max(near_kinds, key=lambda k: (gpus_near(k), _pcie_gbps(k, pci), len(k)), default=[])
    if best and 2 * gpus_near(best) >= len(gpus):
        return Candidates(_without_spare_ports(best), are_near_gpus=True)
    fastest = max(_kinds(devices), key=lambda kind: (top_rate(kind), len(kind)), default=[])
    return Candidates(_without_spare_ports(fastest), are_near_gpus=False)


def top_rate(devices: Iterable[RdmaDevice]) -> float:
    return max((d.port.rate_gbps or 0 for d in devices if d.port.active), default=0)


def _kinds(devices: Iterable[RdmaDevice]) -> list[list[RdmaDevice]]:
    """By board, so that a port in the wrong mode stays with its kind."""
    kinds: defaultdict[str | None, list[RdmaDevice]] = defaultdict(list)
    for device in devices:
        kinds[device.board or device.fabric].append(device)
    return list(kinds.values())


def _pcie_gbps(nics: Iterable[RdmaDevice], pci: Mapping[str, PciDevice]) -> float:
    links = (pci[nic.pci].own_best for nic in nics if nic.pci and nic.pci in pci)
    return max((link.gbps for link in links if link), default=0)


def _without_spare_ports(nics: Sequence[RdmaDevice]) -> tuple[RdmaDevice, ...]:
    """Dual-port cards are often bought for one port. The other is then down on every card."""

    def function(nic: RdmaDevice) -> str:
        return (nic.pci or "").rpartition(".")[2]

    in_use = {function(nic) for nic in nics if nic.port.active}
    return tuple(nic for nic in nics if not nic.pci or not in_use or function(nic) in in_use)
