"""What a job of ours should reach: the playbook's range, the site's, or the model's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fabverify.checks.check import Subject
from fabverify.checks.nccl_bandwidth import Bounds
from fabverify.checks.nccl_transport import Wanted
from fabverify.facts.probe import known
from fabverify.hardware.bandwidth import NoRangeError, expected_range
from fabverify.hardware.profiles import GpuProfile, fabric_profiles, profile_of
from fabverify.hardware.setup import Setup, choice_under
from fabverify.nccl.runs import NcclRun
from fabverify.playbook.modules import Nccl

HOW_TO_DECLARE = (
    "Give a range under nccl.bandwidth in fabverify_checks or, on an RDMA fabric, describe the "
    "hardware with fabverify_platform or fabverify_gpu_profiles."
)


def wanted_of(benchmark: Nccl, node: Subject) -> Wanted:
    gpu, nics = _gpu(node), node.expected.nic_count
    gpus = node.expected.gpu_count.value if node.expected.gpu_count else 0
    is_free = benchmark.algorithm is None and benchmark.collective == "all_reduce"
    return Wanted(
        rdma=node.expected.uses_rdma,
        nvlink=bool(gpu and gpu.nvlink),
        nvls=bool(gpu and gpu.nvls) and gpus >= 8 and is_free,
        sharp=node.settings.sharp and is_free,
        nics=nics.value if nics.source in ("inventory", "profile") else None,
        will_span_hosts=True,
        missing_nic="warn",  # rdma.link and nccl.env fail it, and say why
    )


def bounds_for(benchmark: Nccl, nodes: Sequence[Subject], run: NcclRun, size: int) -> Bounds:
    """On mixed hardware the weakest node by design sets the pace. Raises NoRangeError."""
    if benchmark.busbw:
        return Bounds(benchmark.busbw.low, benchmark.busbw.high, "playbook")
    declared = [_declared(benchmark, node) for node in nodes]
    undeclared = [node for node, bounds in zip(nodes, declared, strict=True) if not bounds]
    domains = len({_nvlink_domain(node) or node.name for node in nodes})
    has_sharp = any("sharp" in log.features for log in run.logs.values())
    by_design: list[Bounds] = [bounds for bounds in declared if bounds]
    guessed: defaultdict[str, list[Bounds]] = defaultdict(list)
    for node in undeclared:
        setup = _as_designed(benchmark, node, len(nodes), domains)
        ceiling = expected_range(_as_found(setup, node, has_sharp), size).ceiling
        bounds = replace(Bounds.of(expected_range(setup, size)), high=ceiling)
        (guessed[setup.gpu.name] if _is_guessed(node) else by_design).append(bounds)
    # A node that is known only by what it has is held to the best of its kind in the job.
    best_guesses = [max(alike, key=_low) for alike in guessed.values()]
    return min([*by_design, *best_guesses], key=_low)


def _low(bounds: Bounds) -> float:
    return bounds.low


def _declared(benchmark: Nccl, node: Subject) -> Bounds | None:
    band = getattr(node.settings.checks.bandwidth, benchmark.scope)
    applies = band and benchmark.collective == "all_reduce"
    return Bounds(band.low, band.high, "inventory") if applies else None


def _is_guessed(node: Subject) -> bool:
    expected = node.expected
    parts = (expected.gpu_count, expected.nic_count, expected.nic_gbps)
    return any(part and part.source is None for part in parts)


def _gpu(node: Subject) -> GpuProfile | None:
    return profile_of(node.expected.gpu or "", node.settings.gpu_profiles)


def _nvlink_domain(node: Subject) -> str | None:
    report, gpu = known(node.facts.gpus), _gpu(node)
    return (
        report.gpus[0].nvlink_domain
        if report and report.gpus and gpu and gpu.nvlink_domain
        else None
    )


def _as_designed(benchmark: Nccl, node: Subject, nodes: int, domains: int) -> Setup:
    """From what the node should have, never what it has: a fault must not lower its own bar."""
    expected, gpu, env = node.expected, _gpu(node), _environment(benchmark, node)
    if nodes > 1 and not expected.uses_rdma:
        raise NoRangeError("what TCP reaches depends on the CPUs")
    if not gpu or not expected.gpu_count:
        raise NoRangeError(f"there is no profile of the GPU {expected.gpu}")
    fabric = expected.fabric.value if expected.fabric else ""
    return Setup(
        gpu=gpu,
        gpus_per_node=expected.gpu_count.value,
        nodes=nodes,
        collective=benchmark.collective,
        algorithm=benchmark.algorithm or choice_under(env),
        nics=expected.nic_count.value,
        nic_gbps=expected.nic_gbps.value if expected.nic_gbps else 0,
        fabric=fabric_profiles().get(fabric),
        nodes_per_domain=1 if env.get("NCCL_MNNVL_ENABLE") == "0" else -(-nodes // domains),
        oversubscription=node.settings.oversubscription,
        sharp=node.settings.sharp,
    )


def _as_found(setup: Setup, node: Subject, has_sharp: bool) -> Setup:
    """Hardware that is better than declared raises the ceiling, and is no fault."""
    ports = [device.port for device in known(node.facts.rdma) or ()]
    total = sum(port.rate_gbps or 0 for port in ports if port.active)
    nic_gbps = max(setup.nic_gbps, total / max(setup.nics, 1))
    return replace(setup, nic_gbps=nic_gbps, sharp=setup.sharp or has_sharp)


def _environment(benchmark: Nccl, node: Subject) -> Mapping[str, str]:
    effective = known(node.facts.nccl_env) or {}
    return {**{name: setting.value for name, setting in effective.items()}, **benchmark.env}
