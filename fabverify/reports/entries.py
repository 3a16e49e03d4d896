"""Folds thousands of results into entries: each distinct finding, with what follows from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fabverify.model.comparison import HISTORY
from fabverify.model.hostlist import fold
from fabverify.model.results import WORST_FIRST, Result, Status
from fabverify.reports.wording import hosts_of

NEW = "new"


@dataclass(frozen=True, slots=True)
class Entry:
    """One distinct finding, on any number of hosts and items."""

    status: Status
    hosts: str
    subject: str
    message: str
    remedy: str | None = None
    evidence: str | None = None
    consequences: tuple["Entry", ...] = ()
    age: str | None = None  # "new" or "since DATE", given a history
    blame: str | None = None  # what kind of culprit it is, if it is one
    symptoms: str | None = None  # what that culprit's fault did to the benchmarks
    results: tuple[Result, ...] = ()


def every_entry(results: Iterable[Result]) -> Iterator[Entry]:
    """In their own order, passes included: for the few results of one log."""
    for group in _groups(replace(result, test=None) for result in results):
        yield _entry(group)


def entries_of(results: Iterable[Result]) -> list[Entry]:
    """Each cause, with what follows from it."""
    entries = causes(results, lambda _: None)
    return sorted(entries, key=lambda entry: WORST_FIRST.index(entry.status))


def causes(results: Iterable[Result], age_of: Callable[[Result], str | None]) -> list[Entry]:
    problems = {result.id: result for result in results}
    roots: defaultdict[str | None, list[Result]] = defaultdict(list)
    effects: defaultdict[str, list[Result]] = defaultdict(list)
    for result in problems.values():
        cause, passed = result, set()
        while cause.explained_by in problems and cause.id not in passed:
            passed.add(cause.id)
            cause = problems[cause.explained_by]
        # What is new can fail the build, and so must not be tucked under a known cause.
        if cause is result or age_of(result) == NEW != age_of(cause):
            roots[age_of(result)].append(result)
        elif result.status == "fail":
            effects[cause.id].append(result)
    return [
        replace(_entry(group, [e for result in group for e in effects.get(result.id, ())]), age=age)
        for age, alike in roots.items()
        for group in _groups(alike)
    ]


def _groups(results: Iterable[Result]) -> list[list[Result]]:
    """Alike across hosts; then, where the hosts are the same, alike across items and stages."""
    by_item: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        # Benchmark messages differ in their figures and partners; their remedy tells their kind.
        kind = (result.status, result.check, result.remedy, None if result.test else result.message)
        # Both ends of a link tell of one fault.
        by_item[kind, result.stage, result.test, result.link or result.item].append(result)
    by_hosts: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for (kind_of_group, *_), group in by_item.items():
        hosts = frozenset(host for result in group for host in result.hosts)
        by_hosts[kind_of_group, hosts, group[0].message] += group
    return list(by_hosts.values())


def _entry(group: Sequence[Result], effects: Sequence[Result] = ()) -> Entry:
    first = min(group, key=lambda result: result.value or 0)
    items = fold(result.item for result in group if result.item and not result.link)
    stages = stages_of(result for result in group if result.test)
    varies = any(result.message != first.message for result in group)
    return Entry(
        status=first.status,
        hosts=hosts_of(group),
        subject=" ".join(filter(None, (first.check, items, stages and f"({stages})"))),
        message=f"such as {fold(first.hosts[:1])}: {first.message}"
        if varies and not first.link
        else first.message,
        remedy=first.remedy,
        evidence=first.evidence,
        consequences=tuple(map(_entry, _groups(effects))),
        results=tuple(group),
    )


def stages_of(results: Iterable[Result]) -> str:
    names = (r.test or r.stage if r.stage == HISTORY else r.stage for r in results)
    return ", ".join(dict.fromkeys(names))
