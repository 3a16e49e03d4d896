"""The run record, which is all that reports read, and the verdict that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fabverify.model.benchmarks import Measurement
from fabverify.model.results import Culprit, Finding, Result, Status, result_of, skipped
from fabverify.model.text import counted

Verdict = Literal["pass", "fail", "incomplete", "interrupted"]

EXIT_BAD_INPUT = 2
_EXIT_CODES: Mapping[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 3}


@dataclass(frozen=True, slots=True)
class Coverage:
    nodes: int = 0
    benchmarked: int = 0
    required: int = 0  # 0 only when the run has no benchmark

    def __str__(self) -> str:
        nodes = counted(self.nodes, "node")
        if self.required:
            return f"{self.benchmarked} of {nodes} benchmarked"
        return f"{nodes}, no benchmarks"


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a run did not reach its end."""

    reason: str
    signal: int | None = None
    bad_input: bool = False


@dataclass(frozen=True)
class RunRecord:
    inventory: str
    playbook: str
    started: str
    seconds: float = 0.0
    strict: bool = False
    simulated: bool = False
    stop: Stop | None = None
    coverage: Coverage = field(default_factory=Coverage)
    results: tuple[Result, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    retest_of: str | None = None  # when the run that this one completes was started
    good_nodes: tuple[str, ...] = ()  # benchmarked, with nothing against them
    facts: Mapping[str, object] = field(default_factory=dict)

    def counts_as(self, result: Result) -> Status:
        """What decides the verdict: --strict fails unwaived warnings and real skips."""
        tolerated = result.status in ("warn", "skip") and result.skip_reason != "not-applicable"
        return "fail" if self.strict and tolerated and not result.waived else result.status

    @cached_property
    def verdict(self) -> Verdict:
        if self.stop and self.stop.signal:
            return "interrupted"
        statuses = {self.counts_as(result) for result in self.results}
        if "fail" in statuses:
            return "fail"
        return "incomplete" if "error" in statuses or "pass" not in statuses else "pass"

    @property
    def exit_code(self) -> int:
        if self.stop and self.stop.signal:
            return 128 + self.stop.signal
        if self.stop and self.stop.bad_input:
            return EXIT_BAD_INPUT
        return _EXIT_CODES[self.verdict]


def completeness(results: Sequence[Result], coverage: Coverage, stop: Stop | None) -> Result:
    """The `run.complete` result. With it, JUnit is red whenever the exit code is not 0."""
    finding = _completeness(results, coverage, stop)
    return result_of(finding, "run.complete", "run", (), cluster_wide=True)


def _completeness(results: Sequence[Result], coverage: Coverage, stop: Stop | None) -> Finding:
    if stop:
        return Finding("error", f"did not finish: {stop.reason}")
    if coverage.benchmarked < coverage.required:
        shortfall = f"{coverage}; {coverage.required} required"
        if any(result.status in ("fail", "error") for result in results):
            return skipped("blocked", shortfall)
        remedy = "Run again when the nodes are free, or lower fabverify_min_coverage."
        return Finding("error", shortfall, remedy)
    # Logging in proves nothing about the cluster.
    if any(r.status != "skip" and (r.check, r.status) != ("ssh.connect", "pass") for r in results):
        return Finding("pass", f"finished: {coverage}")
    return Finding("error", "nothing was checked", "Look at the tags and `when` conditions.")
