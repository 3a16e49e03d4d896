"""Joins a host's findings into causes and consequences, and names what to repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fabverify.model.results import Culprit, Result

_GPU_FAULTS = ("load.xid", "gpu.xid", "gpu.memory", "nvlink.manager", "nvlink.fabric")
_SLOW_GPUS = (
    "gpu.count",
    "nvlink.links",
    "nvlink.topology",
    "gpu.thermal",
    "load.gpu",
    "load.nvlink",
)
_SLOW_PATHS = ("rdma.pcie", "gpu.pcie", "rdma.bond", "gpudirect.module", "gpudirect.acs")
_BAD_PATHS = ("roce.gid", "rdma.mtu", "rdma.manager", "gpudirect.acs", "load.memlock")
_NO_RDMA = ("nccl.env", "rdma.devices", "rdma.link", "efa.provider", "efa.plugin")

# For each check, the failures on the same host that can account for it, likeliest first.
_CAUSES = {
    "nccl.run": ("nccl.transport", "limits.memlock", *_NO_RDMA, *_BAD_PATHS, *_GPU_FAULTS),
    "nccl.transport": (*_NO_RDMA, "gpudirect.module", "nccl.transport"),
    "nccl.bandwidth": ("nccl.transport", *_NO_RDMA, *_SLOW_PATHS, *_SLOW_GPUS, "load.rdma"),
    "nvlink.topology": ("nvlink.manager", "nvlink.links"),
    "nvlink.fabric": ("nvlink.manager",),
    "gpudirect.affinity": ("rdma.devices",),
    "load.memlock": ("limits.memlock",),
    "load.gpu": ("load.xid", "gpu.thermal"),
    "dcgm.diag": _GPU_FAULTS,
}
# Within one node no NIC is used, so only these can.
_CAUSES_WITHIN_NODE = {
    **_CAUSES,
    "nccl.run": ("nccl.env", "limits.shm", *_GPU_FAULTS),
    "nccl.bandwidth": _SLOW_GPUS,
}
_ABOUT_NICS = ("rdma.", "roce.", "load.rdma")


def link_causes(results: Sequence[Result]) -> list[Result]:
    """The same results, with `explained_by` set wherever another one accounts for a finding."""
    failures: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    first_errors: dict[tuple[tuple[str, ...], str], Result] = {}
    for result in results:
        if result.status == "fail" and not result.cluster_wide:
            failures[result.hosts[0], result.check].append(result)
        elif result.status == "error" and result.test is None:
            first_errors.setdefault((result.hosts, result.message), result)

    def cause_of(result: Result) -> Result | None:
        if result.status == "error" and result.test is None:
            # One probe that fails leaves every check that reads it with the same error.
            first = first_errors[result.hosts, result.message]
            return None if first.check == result.check else first
        if result.status not in ("fail", "warn") or result.waived:
            return None
        checks = (_CAUSES_WITHIN_NODE if result.stage == "node" else _CAUSES).get(result.check, ())
        causes = (
            cause
            for check in checks
            for host in result.hosts
            for cause in failures.get((host, check), ())
            if check != result.check or result.status == "warn"  # a fallback explains its omen
        )
        return next(causes, None)

    return [replace(r, explained_by=cause.id) if (cause := cause_of(r)) else r for r in results]


def culprits_of(results: Iterable[Result]) -> Iterator[Culprit]:
    """One for each failure that nothing else explains; the undecided of a stage share one."""
    undecided: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.status != "fail" or result.explained_by:
            continue
        if result.undecided:
            undecided[result.stage, result.check].append(result)
        elif result.check.startswith(_ABOUT_NICS) and result.item not in (None, "libibverbs"):
            yield Culprit("nic", result.hosts, result.item, True, result.message)
        else:
            cause = " ".join(filter(None, (result.item, result.message)))
            yield Culprit("node", result.hosts, None, True, cause)
    for (stage, _), failures in undecided.items():
        hosts = tuple(dict.fromkeys(host for failure in failures for host in failure.hosts))
        cause = f"undecided in the {stage} stage: {failures[0].message}"
        yield Culprit("shared", hosts, None, False, cause)
