"""What one job's output says."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fabverify.model.benchmarks import Row
from fabverify.nccl.host_log import HostLog
from fabverify.nccl.signatures import Signature


@dataclass(frozen=True, slots=True)
class Rank:
    number: int
    host: str
    gpu: str
    pid: int | None = None
    group: int = 0
    bus: str | None = None  # its CUDA number and PCI address


@dataclass(frozen=True, slots=True)
class Problem:
    """The first line that reported an error of one kind, and the hosts that reported the same."""

    text: str
    hosts: tuple[str, ...]
    signature: Signature | None
    is_fatal: bool  # an unknown NCCL WARN is not: healthy jobs print them too
    from_benchmark: bool = False  # nccl-tests' own "Test ... failure"


@dataclass(frozen=True)
class NcclRun:
    is_benchmark: bool = False  # nccl-tests, as opposed to some other job's NCCL log
    collective: str | None = None
    jobs: int = 0  # more than one means separate jobs that ran side by side
    ranks: tuple[Rank, ...] = ()
    rows: tuple[Row, ...] = ()
    stopped_at: int | None = None  # the size of a last row that was never completed
    failed_checks: int | None = None  # from the "Out of bounds values" line
    avg_busbw: float | None = None  # depends on the sweep, so it is never judged
    logs: Mapping[str, HostLog] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    @property
    def finished(self) -> bool:
        return self.failed_checks is not None and self.avg_busbw is not None

    @property
    def has_wrong_values(self) -> bool:
        wrong = (placement.wrong for row in self.rows for placement in row.placements)
        return bool(self.failed_checks) or any(wrong)

    @property
    def is_split(self) -> bool:
        return len({rank.group for rank in self.ranks}) > 1

    @cached_property
    def rank_count(self) -> int | None:
        if self.jobs > 1:
            return None
        return len(self.ranks) or max((log.world for log in self.logs.values()), default=0) or None

    @cached_property
    def logged_ranks(self) -> frozenset[int]:
        """Of the largest communicator: a job may have smaller ones too, which number from 0."""
        world = max((log.world for log in self.logs.values()), default=0)
        return frozenset(r for log in self.logs.values() if log.world == world for r in log.ranks)

    @cached_property
    def hosts(self) -> tuple[str, ...] | None:
        """All the job's hosts, or None where the output may show only some of them."""
        if self.ranks:
            return tuple(dict.fromkeys(rank.host for rank in self.ranks))
        is_whole = len(self.logs) <= len(self.logged_ranks) == self.rank_count
        return tuple(self.logs) if is_whole else None

    @cached_property
    def spans_hosts(self) -> bool | None:
        if self.jobs > 1 or self.rank_count == 1:
            return False
        # NCCL refuses two ranks on one GPU, so if they ran, these were two hosts of one name.
        gpus = {(rank.host, rank.bus or rank.number) for rank in self.ranks}
        has_namesakes = bool(self.rows) and len(gpus) < len(self.ranks)
        if self.hosts and (len(self.hosts) > 1 or not has_namesakes):
            return len(self.hosts) > 1
        has_network_traffic = any(log.routes for log in self.logs.values())
        return True if len(self.logs) > 1 or has_network_traffic else None

    @cached_property
    def network(self) -> str | None:
        """One host on TCP speaks for the job; otherwise the majority does."""
        logs = [log for log in self.logs.values() if log.network]
        names = Counter(log.network for log in [g for g in logs if g.carrier == "tcp"] or logs)
        return names.most_common(1)[0][0] if names else None

    @property
    def socket_fallback(self) -> bool | None:
        """Whether data between hosts went over TCP; None where the output cannot tell."""
        on_tcp = [log for log in self.logs.values() if log.carrier == "tcp"]
        if self.spans_hosts is False or (self.network and not on_tcp):
            return False
        if any(log.routes for log in on_tcp):
            return True
        if not (on_tcp and self.spans_hosts):
            return None
        if any(log.cross_node_nvlink for log in on_tcp):
            return False
        return True if self.rows else None

    @property
    def first_problem(self) -> Problem | None:
        """The most telling one: a known cause, else an unknown error, else a mere consequence."""

        def rank(problem: Problem) -> int:
            if problem.signature is None:
                return 1
            return 2 if problem.signature.secondary or not problem.is_fatal else 0

        return min(self.problems, key=rank, default=None)
