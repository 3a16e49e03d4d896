"""Joins a host's findings into causes and consequences, and names what to repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fabverify.model.results import Culprit, Result

# For each benchmark check, the failures on the same host that can account for it, likeliest first.
_CAUSES = {
    "nccl.run": ("nccl.transport", "limits.memlock", "rdma.devices", "nccl.env", "rdma.link"),
    "nccl.transport": ("nccl.env", "rdma.devices", "rdma.link", "nccl.transport"),
    "nccl.bandwidth": ("nccl.transport", "rdma.devices", "rdma.link", "nccl.env", "gpu.count"),
}
# Within one node no NIC is used, so only these can.
_CAUSES_WITHIN_NODE = {**_CAUSES, "nccl.run": ("nccl.env",), "nccl.bandwidth": ("gpu.count",)}


def link_causes(results: Sequence[Result]) -> list[Result]:
    """The same results, with `explained_by` set wherever another one accounts for a finding."""
    failures: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.status == "fail" and not result.cluster_wide:
            failures[result.hosts[0], result.check].append(result)

    def linked(result: Result) -> Result:
        if result.status not in ("fail", "warn") or result.test is None:
            return result
        checks = (_CAUSES_WITHIN_NODE if result.stage == "node" else _CAUSES)[result.check]
        causes = (
            cause
            for check in checks
            for host in result.hosts
            for cause in failures.get((host, check), ())
            if check != result.check or result.status == "warn"  # a fallback explains its omen
        )
        cause = next(causes, None)
        return replace(result, explained_by=cause.id) if cause else result

    return [linked(result) for result in results]


def culprits_of(results: Iterable[Result]) -> Iterator[Culprit]:
    """One for each failure that nothing else explains; the undecided of a stage share one."""
    undecided: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.status != "fail" or result.explained_by:
            continue
        if result.undecided:
            undecided[result.stage, result.check].append(result)
        elif result.check.startswith("rdma.") and result.item not in (None, "libibverbs"):
            yield Culprit("nic", result.hosts, result.item, True, result.message)
        else:
            cause = " ".join(filter(None, (result.item, result.message)))
            yield Culprit("node", result.hosts, None, True, cause)
    for (stage, _), failures in undecided.items():
        hosts = tuple(dict.fromkeys(host for failure in failures for host in failure.hosts))
        cause = f"undecided in the {stage} stage: {failures[0].message}"
        yield Culprit("shared", hosts, None, False, cause)
