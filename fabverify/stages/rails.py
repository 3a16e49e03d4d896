"""A node's part in a test of one rail: its Nth compute NIC, and the GPU nearest to that."""

from dataclasses import dataclass

from fabverify.checks.check import Subject
from fabverify.checks.rdma import compute_nics
from fabverify.facts.probe import known, need
from fabverify.facts.rdma import RdmaDevice


@dataclass(frozen=True, slots=True)
class Rail:
    name: str  # as the inventory has it
    nic: RdmaDevice
    gpu: int  # as nvidia-smi counts


def rails_of(node: Subject) -> dict[int, Rail]:
    """A NIC that is missing or down has no test: the node checks have named it already."""
    nics = list(compute_nics(node)) if known(node.facts.rdma) else []
    working = {n: (name, nic) for n, (name, nic) in enumerate(nics) if nic and nic.port.active}
    return {
        number: Rail(name, nic, _nearest_gpu(node, nic, number / len(nics)))
        for number, (name, nic) in working.items()
    }


def _nearest_gpu(node: Subject, nic: RdmaDevice, place: float) -> int:
    """A distant one loses GPUDirect, and looks like a bad link. Ties go by the rails' order."""
    gpus, pci = need(node.facts.gpus).gpus, known(node.facts.pci) or {}
    own = pci.get(nic.pci or "")

    def distance(index: int) -> tuple[int, float]:
        other = pci.get(gpus[index].pci)
        shared = own.shared_bridges(other) if own and other else 0
        return -shared, abs(index - place * len(gpus))

    return min(range(len(gpus)), key=distance)


def only_gpu(rail: Rail) -> dict[str, str]:
    """CUDA numbers GPUs as nvidia-smi does only when told to."""
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(rail.gpu)}
