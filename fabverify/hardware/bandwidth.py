"""The bus bandwidth to expect of a collective on given hardware. See docs/bandwidth.md."""

import math
from dataclasses import dataclass

from fabverify.hardware.profiles import GpuProfile
from fabverify.model.benchmarks import Algorithm, Collective

_WIRE_EFFICIENCY = 0.94
_TREE_EFFICIENCY = 0.86
_LOW_SHARE = 0.85
_RING_SHAPED = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")


@dataclass(frozen=True, slots=True)
class Setup:
    gpu: GpuProfile
    gpus_per_node: int
    nodes: int
    collective: Collective
    algorithm: Algorithm | None = None
    nics: int = 0
    nic_gbps: float = 0.0


@dataclass(frozen=True, slots=True)
class Range:
    low: float
    typical: float


def expected_range(setup: Setup, size: int) -> Range | None:
    """None where the model has nothing to go on."""
    peak = _peak(setup)
    if not peak:
        return None
    ranks = setup.gpus_per_node * setup.nodes
    latency = 120e-6 if setup.nodes == 1 else 250e-6 * math.log2(setup.nodes) + 2e-6 * ranks
    transfer = size * (2 if setup.collective == "all_reduce" else 1) / (peak * 1e9)
    typical = peak * transfer / (transfer + latency)
    return Range(_LOW_SHARE * typical, typical)


def _peak(setup: Setup) -> float | None:
    gpu, gpus = setup.gpu, setup.gpus_per_node
    if setup.collective not in _RING_SHAPED or setup.algorithm == "tree":
        return None
    free_choice = setup.collective == "all_reduce" and setup.algorithm is None
    if setup.nodes == 1:
        return gpu.nvls if free_choice and gpu.nvls and gpus == 8 else gpu.ring
    network = min(setup.nics * setup.nic_gbps / 8, gpus * gpu.pcie)
    ring = min(gpu.ring, _WIRE_EFFICIENCY * network)
    if setup.nodes == 2 and free_choice and gpu.two_node:
        return max(ring, min(gpu.two_node, _TREE_EFFICIENCY * network * (2 - 1 / gpus)))
    return ring
