"""The range that a job's bandwidth must fall in: the playbook's, the site's, or the model's."""

from collections.abc import Sequence

from fabverify.checks.check import Subject
from fabverify.checks.nccl_bandwidth import Bounds
from fabverify.facts.probe import known
from fabverify.hardware.bandwidth import Setup, expected_range
from fabverify.hardware.profiles import profile_of
from fabverify.model.benchmarks import Algorithm
from fabverify.playbook.modules import Nccl


def bounds_for(benchmark: Nccl, nodes: Sequence[Subject], size: int) -> Bounds | None:
    """On mixed hardware the weakest node by design sets the pace."""
    if benchmark.busbw:
        return Bounds(benchmark.busbw.low, benchmark.busbw.high, "playbook")
    each = [_of_node(benchmark, node, len(nodes), size) for node in nodes]
    return None if None in each else min(filter(None, each), key=lambda bounds: bounds.low)


def _of_node(benchmark: Nccl, node: Subject, nodes: int, size: int) -> Bounds | None:
    declared = getattr(node.settings.checks.bandwidth, benchmark.scope)
    if declared and benchmark.collective == "all_reduce":
        return Bounds(declared.low, declared.high, "inventory")
    setup = _setup(benchmark, node, nodes)
    expected = expected_range(setup, size) if setup else None
    return Bounds(round(expected.low, 1), None, "model") if expected else None


def _setup(benchmark: Nccl, node: Subject, nodes: int) -> Setup | None:
    """From what the node should have, never what it has: a fault must not lower its own bar."""
    expected = node.expected
    gpu = profile_of(expected.gpu or "", node.settings.gpu_profiles)
    if not gpu or not expected.gpu_count or (nodes > 1 and not expected.uses_rdma):
        return None
    return Setup(
        gpu=gpu,
        gpus_per_node=expected.gpu_count.value,
        nodes=nodes,
        collective=benchmark.collective,
        algorithm=benchmark.algorithm or _site_algorithm(benchmark, node),
        nics=expected.nic_count.value,
        nic_gbps=expected.nic_gbps.value if expected.nic_gbps else 0,
    )


def _site_algorithm(benchmark: Nccl, node: Subject) -> Algorithm | None:
    """A site that pins the algorithm, or turns NVLS off, is held to what a ring gives."""
    env = {name: setting.value for name, setting in (known(node.facts.nccl_env) or {}).items()}
    env |= benchmark.env
    algorithm = env.get("NCCL_ALGO", "").lower()
    if algorithm == "tree":
        return "tree"
    return "ring" if algorithm or env.get("NCCL_NVLS_ENABLE") == "0" else None
