"""Judges a run that someone else started, with the checks that `run` uses for its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fabverify.checks.nccl_bandwidth import ONE_GPU, Bounds, judge_bandwidth
from fabverify.checks.nccl_run import hosts_to_look_at, judge_run
from fabverify.checks.nccl_transport import UNVERIFIED, Transports, Wanted
from fabverify.hardware.bandwidth import NoRangeError, expected_range
from fabverify.hardware.description import Description
from fabverify.hardware.profiles import profile_of
from fabverify.hardware.setup import choice_under
from fabverify.model.results import Finding, Result, result_of, skipped
from fabverify.model.text import counted
from fabverify.nccl.runs import NcclRun

STAGE = "analyze"
_HOW_TO_DECLARE = (
    "Describe the hardware (--gpu, --nics, --nodes, --collective; --profiles for a new GPU), or "
    "give --min-busbw."
)
_RUN_FAILED = skipped("blocked", "the job failed")


def judge(name: str, run: NcclRun, told: Description, band: Bounds | None) -> Iterator[Result]:
    hardware, hosts = _completed(told, run), run.hosts or tuple(run.logs)
    correctness = _correctness(run, told)
    suspects = hosts_to_look_at(run) if correctness.status == "fail" else ()

    def of_job(finding: Finding, check: str, hosts: tuple[str, ...] = hosts) -> Result:
        return result_of(finding, check, STAGE, hosts, cluster_wide=True, test=name)

    has_run = run.finished and run.jobs <= 1 and not run.has_wrong_values and bool(run.rows)
    yield of_job(correctness, "nccl.run", suspects or hosts)
    transports, wanted = Transports(run), _wanted(hardware)
    for host in hosts:
        finding = _excused(transports.judge(host, wanted), run, correctness)
        yield result_of(finding, "nccl.transport", STAGE, (host,), test=name)
    if unseen := _unseen_hosts(run):
        yield of_job(_excused(unseen, run, correctness), "nccl.transport", ())
    if not run.is_benchmark and correctness.status != "fail":
        yield of_job(skipped("not-applicable", "the log holds no benchmark"), "nccl.bandwidth")
    else:
        yield of_job(_bandwidth(run, hardware, band) if has_run else _RUN_FAILED, "nccl.bandwidth")


def _correctness(run: NcclRun, told: Description) -> Finding:
    finding = judge_run(run)
    has_failed = run.is_benchmark or run.problems
    if finding.status == "error" and has_failed:
        # To `run`, a launch that failed says nothing of the cluster. Here the job is the subject.
        return replace(finding, status="fail")
    if finding.status == "fail" or not run.ranks:
        return finding
    per_host = Counter(rank.host for rank in run.ranks)
    nodes_differ = told.nodes not in (None, len(per_host))
    if nodes_differ or (told.gpus_per_node and set(per_host.values()) != {told.gpus_per_node}):
        found = f"{counted(len(run.ranks), 'rank')} ran on {counted(len(per_host), 'host')}"
        option = (
            f"--nodes {told.nodes}" if nodes_differ else f"--gpus-per-node {told.gpus_per_node}"
        )
        return Finding("fail", f"{found}, unlike {option}", "Correct the launch, or the option.")
    return finding


def _completed(told: Description, run: NcclRun) -> Description:
    """Fills in what the log shows, but never the NICs: a dead one would lower the bar."""
    models = Counter(rank.gpu for rank in run.ranks)
    gpu = told.gpu or (profile_of(next(iter(models)), told.profiles_file) if models else None)
    nodes = told.nodes or (len(run.hosts) if run.hosts else None)
    gpus = -(-run.rank_count // nodes) if run.rank_count and nodes else None
    settings = {name: value for log in run.logs.values() for name, value in log.settings.items()}
    has_no_mnnvl = settings.get("NCCL_MNNVL_ENABLE") == "0"
    return replace(
        told,
        gpu=gpu,
        nodes=nodes,
        gpus_per_node=told.gpus_per_node or gpus,
        collective=run.collective or told.collective,
        algorithm=told.algorithm or choice_under(settings),
        nvlink_domain=told.nvlink_domain or (1 if has_no_mnnvl else None),
        sharp=told.sharp or any("sharp" in log.features for log in run.logs.values()),
    )


def _wanted(hardware: Description) -> Wanted:
    gpu, fabric = hardware.gpu, hardware.fabric
    is_free = hardware.algorithm == "auto" and hardware.collective == "all_reduce"
    return Wanted(
        rdma=not (fabric and fabric.name == "tcp"),
        nvlink=bool(gpu and gpu.nvlink),
        nvls=bool(gpu and gpu.nvls) and (hardware.gpus_per_node or 0) >= 8 and is_free,
        sharp=hardware.sharp,
        nics=hardware.nics or None,
    )


def _unseen_hosts(run: NcclRun) -> Finding | None:
    if run.hosts:
        return None
    message = "transport unverified: the output does not show all of the job's hosts"
    if run.rank_count:
        message += f" ({len(run.logged_ranks)} of {run.rank_count} ranks logged)"
    return replace(
        UNVERIFIED, message=message, remedy="Give the whole output, or every rank's log."
    )


def _excused(transport: Finding, run: NcclRun, correctness: Finding) -> Finding:
    if transport.status != "error":
        return transport
    if correctness.status == "fail":
        return _RUN_FAILED
    if run.spans_hosts is False:
        return skipped("not-applicable", "one host uses no network, and there is no NCCL log")
    return transport


def _bandwidth(run: NcclRun, hardware: Description, band: Bounds | None) -> Finding:
    if run.rank_count == 1:
        return ONE_GPU

    def bounds_at(size: int) -> Bounds:
        if band:
            return band
        if lack := _lack(run, hardware):
            raise NoRangeError(lack)
        return Bounds.of(expected_range(hardware.setup(), size))

    on_network = hardware.nodes != 1
    return judge_bandwidth(
        run.rows, bounds_at, on_network=on_network, how_to_declare=_HOW_TO_DECLARE
    )


def _lack(run: NcclRun, hardware: Description) -> str | None:
    if run.is_split:
        return "the job was split into groups"
    if not hardware.gpu and run.ranks:
        return f"there is no profile of the GPU {run.ranks[0].gpu}"
    if not hardware.nodes:
        return "the number of nodes is not known"
    return None if hardware.collective else "the output does not name the collective"
