"""Folds thousands of results into the few things that a person needs to read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.results import PREFLIGHT, WORST_FIRST, Result, Status

_TALLY_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "undetermined",
    "warn": "warned",
    "skip": "skipped",
}


@dataclass(frozen=True, slots=True)
class Entry:
    """One distinct finding, on any number of hosts and items."""

    status: Status
    hosts: str
    subject: str
    message: str
    remedy: str | None
    evidence: str | None
    consequences: tuple["Entry", ...] = ()


@dataclass(frozen=True, slots=True)
class Digest:
    headline: str
    tally: str
    findings: tuple[Entry, ...]
    not_checked: tuple[Entry, ...]


def digest(record: RunRecord) -> Digest:
    counts = Counter(result.status for result in record.results)
    labels = " (strict)" * record.strict + " (SIMULATED)" * record.simulated
    labels += f" (with the run of {record.retest_of})" if record.retest_of else ""
    return Digest(
        headline=f"{record.verdict.upper()}{labels}: {record.coverage}",
        tally=f"{tally(counts)} in {record.seconds:.0f} s",
        findings=_findings(record.results),
        not_checked=_not_checked(record.results),
    )


def tally(counts: Counter[Status]) -> str:
    return ", ".join(f"{counts[s]} {word}" for s, word in _TALLY_WORDS.items() if counts[s])


def every_entry(results: Iterable[Result]) -> Iterator[Entry]:
    """In their own order, passes included: for the few results of one log."""
    for group in _groups(replace(result, test=None) for result in results):
        yield _entry(group)


def _findings(results: Iterable[Result]) -> tuple[Entry, ...]:
    problems = {r.id: r for r in results if r.status in ("fail", "error", "warn")}
    effects: defaultdict[str, list[Result]] = defaultdict(list)
    for result in problems.values():
        cause = result
        while cause.explained_by:
            cause = problems[cause.explained_by]
        if cause is not result and result.status == "fail":
            effects[cause.id].append(result)
    entries = [
        _entry(group, [effect for result in group for effect in effects.get(result.id, ())])
        for group in _groups(result for result in problems.values() if not result.explained_by)
    ]
    return tuple(sorted(entries, key=lambda entry: WORST_FIRST.index(entry.status)))


def _groups(results: Iterable[Result]) -> list[list[Result]]:
    """Alike across hosts; then, where the hosts are the same, alike across items and stages."""
    by_item: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        # Benchmark messages differ in their figures and partners; their remedy tells their kind.
        kind = (result.status, result.check, result.remedy, None if result.test else result.message)
        by_item[kind, result.stage, result.test, result.item].append(result)
    by_hosts: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for (kind_of_group, *_), group in by_item.items():
        hosts = frozenset(host for result in group for host in result.hosts)
        by_hosts[kind_of_group, hosts, group[0].message] += group
    return list(by_hosts.values())


def _entry(group: Sequence[Result], effects: Sequence[Result] = ()) -> Entry:
    first = min(group, key=lambda result: result.value or 0)
    items = fold(result.item for result in group if result.item)
    stages = _stages(result for result in group if result.test)
    varies = any(result.message != first.message for result in group)
    return Entry(
        status=first.status,
        hosts=fold(host for result in group for host in result.hosts),
        subject=" ".join(filter(None, (first.check, items, stages and f"({stages})"))),
        message=f"such as {first.hosts[0]}: {first.message}" if varies else first.message,
        remedy=first.remedy,
        evidence=first.evidence,
        consequences=tuple(map(_entry, _groups(effects))),
    )


def _not_checked(results: Iterable[Result]) -> tuple[Entry, ...]:
    by_reason: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        is_unreached = result.check == "ssh.connect" and result.status == "error"
        if is_unreached or (result.status == "skip" and result.hosts):
            by_reason["no answer over SSH" if is_unreached else result.message].append(result)
    return tuple(
        Entry("skip", fold(h for r in group for h in r.hosts), _skipped(group), reason, None, None)
        for reason, group in by_reason.items()
    )


def _skipped(group: Sequence[Result]) -> str:
    """Names whole stages where they were skipped whole, and single checks otherwise."""
    if group[0].check == "ssh.connect":
        return "everything"
    checks = ", ".join(dict.fromkeys(result.check for result in group))
    stages = _stages(result for result in group if result.stage != PREFLIGHT)
    first_of_stage = "nccl.transport" if group[0].stage == "all" else "nccl.run"
    if group[0].check == first_of_stage:
        return f"benchmarks ({stages})"
    return f"{checks} ({stages})" if stages else checks


def _stages(results: Iterable[Result]) -> str:
    return ", ".join(dict.fromkeys(result.stage for result in results))
