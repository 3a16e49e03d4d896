"""Tells a host's causes from their consequences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fabverify.model.results import Result

_GPU_FAULTS = ("load.xid", "gpu.xid", "gpu.memory", "nvlink.manager", "nvlink.fabric")
_SLOW_GPUS = (
    "gpu.count",
    "nvlink.links",
    "nvlink.topology",
    "gpu.thermal",
    "load.gpu",
    "load.nvlink",
)
_SLOW_PATHS = (
    *("rdma.link", "rdma.pcie", "rdma.bond", "rdma.signal", "load.rdma"),
    *("gpu.pcie", "gpudirect.module", "gpudirect.acs", "gpudirect.iommu"),
)
_BAD_PATHS = ("roce.gid", "rdma.mtu", "rdma.manager", "gpudirect.acs", "load.memlock")
_NO_RDMA = ("nccl.env", "rdma.devices", "efa.provider", "efa.plugin")
# For each check, the failures on the same host that can account for it, likeliest first.
_CAUSES = {
    "nccl.run": ("nccl.transport", "limits.memlock", *_NO_RDMA, *_BAD_PATHS, *_GPU_FAULTS),
    "nccl.transport": (*_NO_RDMA, "rdma.link", "gpudirect.module"),
    "nccl.bandwidth": ("nccl.transport", *_NO_RDMA, *_SLOW_PATHS, *_SLOW_GPUS),
    "perftest.run": ("limits.memlock", "rdma.devices", *_BAD_PATHS, "gpudirect.module"),
    "perftest.bandwidth": _SLOW_PATHS,
    "perftest.latency": ("perftest.bandwidth",),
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
_BY_RAIL = ("perftest", "rail")


def nic_of(result: Result) -> str | None:
    is_about_nic = result.stage in _BY_RAIL or result.check.startswith(_ABOUT_NICS)
    return result.item if is_about_nic and result.item != "libibverbs" else None


def possible_causes(result: Result) -> Sequence[str]:
    return (_CAUSES_WITHIN_NODE if result.stage == "node" else _CAUSES).get(result.check, ())


def link_causes(results: Sequence[Result]) -> list[Result]:
    """The same results, with `explained_by` set wherever another one accounts for a finding."""
    case = _Case(results)
    causes = {r.id: cause.id for r in results if r.status != "pass" and (cause := case.cause_of(r))}
    for start in list(causes):  # two findings can each seem to explain the other
        chain = [start]
        while (cause_id := causes.get(chain[-1])) and cause_id not in chain:
            chain.append(cause_id)
        if cause_id:
            del causes[cause_id]
    return [
        result if result.status == "pass" else replace(result, explained_by=causes.get(result.id))
        for result in results
    ]


class _Case:
    def __init__(self, results: Sequence[Result]) -> None:
        self._failures: defaultdict[str, list[Result]] = defaultdict(list)  # of each host
        self._of_groups: list[Result] = []
        self._first_errors: dict[tuple[tuple[str, ...], str], Result] = {}
        self._sound_rails: set[tuple[str, str]] = set()  # host and stage, where any rail passed
        for result in results:
            if result.status == "fail":
                failures = (
                    self._of_groups if result.cluster_wide else self._failures[result.hosts[0]]
                )
                failures.append(result)
            elif result.status == "error" and result.test is None:
                self._first_errors.setdefault((result.hosts, result.message), result)
            elif (
                result.stage in _BY_RAIL and result.status != "skip" and "bandwidth" in result.check
            ):
                self._sound_rails.add((result.hosts[0], result.stage))

    def cause_of(self, result: Result) -> Result | None:
        if result.status == "error" and result.test is None:
            # One probe that fails leaves every check that reads it with the same error.
            first = self._first_errors[result.hosts, result.message]
            return None if first.check == result.check else first
        if result.status not in ("fail", "warn") or result.waived:
            return None
        if result.cluster_wide and result.test:
            return next(self._for_group(result), None)
        own = [failure for host in result.hosts for failure in self._failures.get(host, ())]
        return next(self._for_host(result, [other for other in own if other is not result]), None)

    def _for_host(self, result: Result, others: Sequence[Result]) -> Iterator[Result]:
        """A fault on some rails is theirs, and a fault on every rail is the node's."""
        nic, is_failure = nic_of(result), result.status == "fail"
        of_node = [other for other in others if other.test and other.stage not in _BY_RAIL]
        of_nics = [other for other in others if self._is_of_some_rails(other)]
        if result.stage in _BY_RAIL and not self._is_of_some_rails(result):
            yield from of_node
        elif result.test and result.stage != "node" and is_failure and not nic:
            yield from of_nics
        elif result.stage == "rail":
            yield from (o for o in of_nics if o.stage == "perftest" and o.item == nic)
        for check in possible_causes(result):
            for other in (other for other in others if other.check == check):
                is_its_own = other.stage not in _BY_RAIL or other.stage == result.stage
                if is_its_own and (not nic or nic_of(other) in (None, nic)):
                    yield other
        if result.check == "nccl.transport" and not is_failure:  # a fallback explains its omen
            yield from (other for other in of_node if other.check == result.check)
        if result.stage in _BY_RAIL and not self._is_of_some_rails(result):
            first = next(iter(self._failures[result.hosts[0]]), result)
            yield from [first] if first is not result and first.stage in _BY_RAIL else ()

    def _is_of_some_rails(self, failure: Result) -> bool:
        return (failure.hosts[0], failure.stage) in self._sound_rails

    def _for_group(self, result: Result) -> Iterator[Result]:
        """Once a group has failed, the same hosts' later failures are no news."""
        hosts = set(result.hosts)
        for earlier in self._of_groups:
            if earlier is result:
                break
            is_alike = (earlier.stage, earlier.test) == (result.stage, result.test)
            if (
                earlier.test
                and result.undecided
                and not is_alike
                and hosts.issuperset(earlier.hosts)
            ):
                yield earlier
        if not result.link:
            checks = possible_causes(result)
            own = (failure for host in result.hosts for failure in self._failures.get(host, ()))
            yield from (failure for failure in own if failure.check in checks)
