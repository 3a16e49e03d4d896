"""Folds thousands of results into the few things that a person needs to read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fabverify.model.comparison import HISTORY, EarlierFinding
from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.results import PREFLIGHT, WAYS_IN, WORST_FIRST, Culprit, Result, Status
from fabverify.model.text import counted
from fabverify.reports.unverified import unverified
from fabverify.reports.wording import blame, day, hosts_of, minute

NEW = "new"

_UNREACHED = {"ssh.connect": "no answer", "slurm.allocation": "not granted by Slurm"}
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
    remedy: str | None = None
    evidence: str | None = None
    consequences: tuple["Entry", ...] = ()
    age: str | None = None  # "new" or "since DATE", given a history
    blame: str | None = None  # what kind of culprit it is, if it is one
    symptoms: str | None = None  # what that culprit's fault did to the benchmarks
    results: tuple[Result, ...] = ()


@dataclass(frozen=True, slots=True)
class Digest:
    headline: str
    good: str | None
    tally: str
    news: str | None
    findings: tuple[Entry, ...]  # the new first, then culprits, then by severity
    fixed: tuple[Entry, ...]
    not_rechecked: tuple[Entry, ...]
    not_checked: tuple[Entry, ...]
    unverified: str | None


def digest(record: RunRecord) -> Digest:
    labels = " (strict)" * record.strict + " (SIMULATED)" * record.simulated
    labels += f" (with the run of {record.retest_of})" if record.retest_of else ""
    if record.verdict == "pass" and any(result.status != "warn" for result in record.problems):
        labels += ", with known faults"
    history = record.history
    findings = _findings(record)
    fixed = _earlier(history.fixed if history else ())
    not_rechecked = _earlier(history.not_rechecked if history else ())
    counts = Counter(result.status for result in record.results)
    return Digest(
        headline=f"{record.verdict.upper()}{labels}: {record.coverage}",
        good=_good(record),
        tally=f"{tally(counts)} in {record.seconds:.0f} s",
        news=_news(history.previous, findings, fixed, not_rechecked) if history else None,
        findings=findings,
        fixed=fixed,
        not_rechecked=not_rechecked,
        not_checked=_skips(r for r in record.results if r.skip_reason != "not-applicable"),
        unverified=unverified(record.results),
    )


def tally(counts: Counter[Status]) -> str:
    return ", ".join(f"{counts[s]} {word}" for s, word in _TALLY_WORDS.items() if counts[s])


def every_entry(results: Iterable[Result]) -> Iterator[Entry]:
    """In their own order, passes included: for the few results of one log."""
    for group in _groups(replace(result, test=None) for result in results):
        yield _entry(group)


def entries_of(results: Iterable[Result]) -> list[Entry]:
    """Each cause, with what follows from it."""
    entries = _causes(results, lambda _: None)
    return sorted(entries, key=lambda entry: WORST_FIRST.index(entry.status))


def not_applicable(record: RunRecord) -> tuple[Entry, ...]:
    return _skips(result for result in record.results if result.skip_reason == "not-applicable")


def _good(record: RunRecord) -> str | None:
    if record.stop or not record.coverage.required:
        return None
    good = f"{len(record.good_nodes)} of {counted(record.coverage.nodes, 'node')} good"
    return f"{good}: {fold(record.good_nodes)}" if record.good_nodes else good


def _news(
    previous: str | None, findings: Sequence[Entry], fixed: Sequence[Entry], left: Sequence[Entry]
) -> str:
    if previous is None:
        return "This is the first run in the history"
    ages = Counter(entry.age == NEW for entry in findings if entry.age)
    counts = {"ongoing": ages[False], "fixed": len(fixed), "not checked again": len(left)}
    parts = [f"{ages[True]} new" if ages[True] else "nothing new"]
    parts += [f"{count} {word}" for word, count in counts.items() if count]
    return f"Since the run of {minute(previous)}: {', '.join(parts)}"


def _findings(record: RunRecord) -> tuple[Entry, ...]:
    def age_of(result: Result) -> str | None:
        since = record.since(result)
        return f"since {day(since)}" if since else NEW if record.history else None

    entries = _with_culprits(_causes(record.problems, age_of), record.culprits)
    return tuple(
        sorted(
            entries,
            key=lambda e: (e.age not in (NEW, None), not e.blame, WORST_FIRST.index(e.status)),
        )
    )


def _causes(results: Iterable[Result], age_of: Callable[[Result], str | None]) -> list[Entry]:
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


def _with_culprits(entries: Sequence[Entry], culprits: Iterable[Culprit]) -> list[Entry]:
    """Most culprits quote one finding, and are told with it. The others get an entry."""
    failures: defaultdict[str | None, list[tuple[int, Result]]] = defaultdict(list)
    for index, entry in enumerate(entries):
        for result in entry.results if entry.status == "fail" else ():
            # What is found at a node's NIC can be the fault of the switch at the other end.
            for host in {None, *result.hosts, *(result.far_end or "").split()[:1]}:
                failures[host].append((index, result))
    quoting: defaultdict[int, list[Culprit]] = defaultdict(list)
    others = []
    for culprit in culprits:
        # A link has no hosts of its own.
        related = [each for host in culprit.hosts or (None,) for each in failures[host]]
        quoted = {index for index, result in related if _is_quoted(result, culprit)}
        for index in quoted:
            quoting[index].append(culprit)
        if not quoted:
            others.append(_of_culprit(culprit, [entries[i] for i, _ in related if culprit.hosts]))
    return [*(_blamed(entry, quoting[index]) for index, entry in enumerate(entries)), *others]


def _is_quoted(result: Result, culprit: Culprit) -> bool:
    is_its_item = culprit.kind != "nic" or result.item in (None, culprit.item)
    return is_its_item and bool(result.message) and result.message in culprit.cause


def _blamed(entry: Entry, culprits: Sequence[Culprit]) -> Entry:
    if not culprits:
        return entry
    first = culprits[0]
    place = f" at {first.item}" if first.kind == "link" and not first.hosts else ""
    remedy = first.remedy or entry.remedy
    entry = replace(entry, subject=entry.subject + place, remedy=remedy, blame=blame(first))
    if len(culprits) > 1:
        return entry
    # A cause runs from the symptoms, through the finding, to hints. The finding is told first.
    quoted = next(result for result in entry.results if _is_quoted(result, first))
    before, _, after = first.cause.partition(quoted.message)
    symptoms = before.rstrip().removesuffix(quoted.item or "").strip(" ;:")
    hints = "".join(after.partition("; ")[1:]) if first.hosts else ""
    return replace(entry, message=entry.message + hints, symptoms=symptoms or None)


def _of_culprit(culprit: Culprit, related: Sequence[Entry]) -> Entry:
    ages = [entry.age for entry in related if entry.age]
    return Entry(
        status="fail",
        hosts=fold(culprit.hosts),
        subject=" ".join(filter(None, (culprit.kind, culprit.item))),
        message=culprit.cause,
        remedy=culprit.remedy,
        evidence=next((entry.evidence for entry in related), None),
        age=min(ages, default=None),  # "new" sorts before any "since"
        blame=blame(culprit),
    )


def _earlier(findings: Sequence[EarlierFinding]) -> tuple[Entry, ...]:
    """Their evidence is in another run's folder."""
    since = {finding.id: f"first seen {day(finding.since)}" for finding in findings}
    results = (replace(finding.result, evidence=None) for finding in findings)
    return tuple(_causes(results, lambda result: since.get(result.id)))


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
    stages = _stages(result for result in group if result.test)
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


def _skips(results: Iterable[Result]) -> tuple[Entry, ...]:
    """What follows from a finding that is shown anyway comes last."""
    by_reason: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        is_unreached = result.check in WAYS_IN and result.status == "error"
        if is_unreached or (result.status == "skip" and result.hosts):
            by_reason[_UNREACHED[result.check] if is_unreached else result.message].append(result)
    ordered = sorted(by_reason.items(), key=lambda each: each[1][0].skip_reason == "blocked")
    return tuple(Entry("skip", hosts_of(group), _skipped(group), why) for why, group in ordered)


def _skipped(group: Sequence[Result]) -> str:
    """Names whole stages where they were skipped whole, and single checks otherwise."""
    if group[0].check in WAYS_IN:
        return "everything"
    checks = dict.fromkeys(result.check for result in group)
    stages = _stages(result for result in group if result.stage != PREFLIGHT)
    if checks.keys() & {"nccl.run", "perftest.run"} or (
        "nccl.transport" in checks and group[0].stage == "all"
    ):
        return f"benchmarks ({stages})"
    return f"{', '.join(checks)} ({stages})" if stages else ", ".join(checks)


def _stages(results: Iterable[Result]) -> str:
    names = (r.test or r.stage if r.stage == HISTORY else r.stage for r in results)
    return ", ".join(dict.fromkeys(names))
