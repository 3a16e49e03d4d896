"""Merges a run and its retest into one record. Only an answer can clear a failure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from fabverify.diagnosis.culprits import culprits_of, link_causes
from fabverify.model.benchmarks import Measurement
from fabverify.model.hostlist import fold
from fabverify.model.record import Coverage, RunRecord, completeness
from fabverify.model.results import POSTFLIGHT, WORST_FIRST, Result
from fabverify.runner.reopening import LEFT_OUT, Topic, topic_of

_ANSWERS = ("pass", "warn", "fail")

_Question = tuple[Topic, str]  # and the check


@dataclass(frozen=True, slots=True)
class Terms:
    """What the two runs together had to do."""

    nodes: int
    required: int
    benchmarks: Mapping[Topic, Sequence[str]]  # each benchmark task's hosts, before any narrowing
    due: Set[tuple[Topic, str]]
    has_peers: bool  # the retest looked at all the nodes that the first run did


def sign_off(earlier: RunRecord, retest: RunRecord, terms: Terms) -> RunRecord:
    old, new = ([r for r in run.results if r.check != "run.complete"] for run in (earlier, retest))
    merged = _Merge(new, terms).into(old)
    results = link_causes([replace(result, explained_by=None) for result in merged])
    benchmarked = _benchmarked(results, terms.benchmarks)
    coverage = Coverage(terms.nodes, len(benchmarked), terms.required)
    troubled = {h for r in results if earlier.counts_as(r) in ("fail", "error") for h in r.hosts}
    complete = completeness(results, coverage, retest.stop)
    return replace(
        retest,
        retest_of=earlier.started,
        strict=earlier.strict or retest.strict,
        simulated=earlier.simulated or retest.simulated,
        coverage=coverage,
        results=(*results, complete),
        culprits=tuple(culprits_of(results)),
        measurements=(*_still_current(earlier.measurements, results, terms), *retest.measurements),
        good_nodes=tuple(host for host in benchmarked if host not in troubled),
        facts={**earlier.facts, **retest.facts},
    )


class _Merge:
    def __init__(self, new: Sequence[Result], terms: Terms) -> None:
        self._terms = terms
        self._new = {result.id: result for result in new}
        self._answered: defaultdict[_Question, set[str]] = defaultdict(set)
        self._unanswered: defaultdict[_Question, set[str]] = defaultdict(set)
        for result in new:
            hosts = self._answered if result.status in _ANSWERS else self._unanswered
            if result.status in _ANSWERS or result.status == "error" or not result.item:
                hosts[topic_of(result), result.check].update(result.hosts)
        self._excused = {
            (topic_of(r), r.check, host) for r in new if _is_excused(r) for host in r.hosts
        }
        self._loaded = {h for r in new if r.test and r.status in _ANSWERS for h in r.hosts}
        self._loaded -= {h for r in new if r.test and r.skip_reason in LEFT_OUT for h in r.hosts}

    def into(self, old: Iterable[Result]) -> list[Result]:
        """In the first run's order, and then what is new."""
        merged: dict[str, Result] = {}
        unplaced = dict(self._new)
        for before in old:
            after = unplaced.pop(before.id, None)
            for result in self._outcome(before, after):
                merged[result.id] = result
        standing = {(topic_of(r), r.check, host) for r in merged.values() for host in r.hosts}
        for after in unplaced.values():
            # That a partner was busy this time takes nothing from what it showed before.
            topic = topic_of(after)
            is_known = all((topic, after.check, host) in standing for host in after.hosts)
            if not (after.status == "skip" and is_known and not self._is_due(after)):
                merged[after.id] = after
        return list(merged.values())

    def _outcome(self, before: Result, after: Result | None) -> Iterator[Result]:
        if self._is_superseded(before, after):
            yield from [after] if after else []
        elif after is None or after.status == "skip":
            yield before
        elif not set(after.hosts) >= set(before.hosts):
            # A few nodes say nothing of all of them together, so both results stand.
            yield from (
                before,
                replace(after, item=f"{after.item or ''} {fold(after.hosts)}".strip()),
            )
        else:
            yield min(before, after, key=_severity)

    def _is_superseded(self, before: Result, after: Result | None) -> bool:
        topic, hosts = topic_of(before), set(before.hosts)
        if before.check != "ssh.connect" and not self._is_due(before):
            return False
        if before.status in ("error", "skip"):  # it told nothing, so nothing is lost
            is_excused = all((topic, before.check, host) in self._excused for host in hosts)
            if is_excused or (after and after.status == "error" and set(after.hosts) >= hosts):
                return True
        elif before.status != "pass" and not self._could_tell(before):
            return False
        if after:
            return after.status in _ANSWERS and set(after.hosts) >= hosts
        # Its item is gone, as a misspelt variable is once corrected.
        question = (topic, before.check)
        return hosts <= self._answered[question] and hosts.isdisjoint(self._unanswered[question])

    def _could_tell(self, before: Result) -> bool:
        """Whether the retest put the node where it had failed: under load, or beside its peers."""
        if before.stage == POSTFLIGHT:
            return self._loaded.issuperset(before.hosts)
        is_by_peers = before.expected_from == "peers" or (before.undecided and not before.test)
        return self._terms.has_peers or not is_by_peers

    def _is_due(self, result: Result) -> bool:
        return any((topic_of(result), host) in self._terms.due for host in result.hosts)


def _is_excused(result: Result) -> bool:
    """A check that has nothing to look at. A benchmark with no partner is not excused."""
    is_moot = result.status == "skip" and result.skip_reason not in LEFT_OUT
    return is_moot and not result.test


def _severity(result: Result) -> int:
    return len(WORST_FIRST) if result.status == "skip" else WORST_FIRST.index(result.status)


def _benchmarked(results: Iterable[Result], tasks: Mapping[Topic, Sequence[str]]) -> list[str]:
    """Those that have had every benchmark, or that sat the rest out after failing one."""
    owed = {(topic, host) for topic, hosts in tasks.items() for host in hosts}
    had: set[tuple[Topic, str]] = set()
    measured: dict[str, None] = {}
    failed: set[str] = set()
    for result in (result for result in results if result.test):
        own = [(topic_of(result), host) for host in result.hosts]
        owed.update(own)
        if result.status in _ANSWERS or result.skip_reason == "not-applicable":
            had.update(own)
        if result.status in _ANSWERS:
            measured |= dict.fromkeys(result.hosts)
        if result.status == "fail" and not result.cluster_wide:
            failed.update(result.hosts)
    short = {host for _, host in owed - had} - failed
    return [host for host in measured if host not in short]


def _still_current(
    measurements: Iterable[Measurement], results: Iterable[Result], terms: Terms
) -> Iterator[Measurement]:
    """A repaired node's old figures go, unless some result still rests on them."""
    cited = {result.evidence for result in results}
    for each in measurements:
        was_repeated = any(((each.stage, each.test), host) in terms.due for host in each.hosts)
        if each.evidence in cited or not was_repeated:
            yield each
