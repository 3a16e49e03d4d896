"""The few things that a person needs to read of a run, whatever the format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fabverify.model.comparison import EarlierFinding
from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.results import PREFLIGHT, WAYS_IN, WORST_FIRST, Result, Status
from fabverify.model.text import counted
from fabverify.reports.culprits import with_culprits
from fabverify.reports.entries import NEW, Entry, causes, stages_of
from fabverify.reports.unverified import unverified
from fabverify.reports.wording import day, hosts_of, minute

_UNREACHED = {"ssh.connect": "no answer", "slurm.allocation": "not granted by Slurm"}
_TALLY_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "undetermined",
    "warn": "warned",
    "skip": "skipped",
}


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

    entries = with_culprits(causes(record.problems, age_of), record.culprits)
    return tuple(
        sorted(
            entries,
            key=lambda e: (e.age not in (NEW, None), not e.blame, WORST_FIRST.index(e.status)),
        )
    )


def _earlier(findings: Sequence[EarlierFinding]) -> tuple[Entry, ...]:
    """Their evidence is in another run's folder."""
    since = {finding.id: f"first seen {day(finding.since)}" for finding in findings}
    results = (replace(finding.result, evidence=None) for finding in findings)
    return tuple(causes(results, lambda result: since.get(result.id)))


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
    stages = stages_of(result for result in group if result.stage != PREFLIGHT)
    if checks.keys() & {"nccl.run", "perftest.run"} or (
        "nccl.transport" in checks and group[0].stage == "all"
    ):
        return f"benchmarks ({stages})"
    return f"{', '.join(checks)} ({stages})" if stages else ", ".join(checks)
