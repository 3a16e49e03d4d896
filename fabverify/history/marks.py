"""Tells new findings from ongoing ones, and fixed ones from those that nobody looked at."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from fabverify.history.changes import CHANGE_CHECKS
from fabverify.history.past import Past
from fabverify.model.comparison import Comparison, EarlierFinding
from fabverify.model.record import RUN_COMPLETE, RunRecord, completeness, seconds_of
from fabverify.model.results import WORST_FIRST, Result

_MUCH_LOWER = 0.9


def marked(record: RunRecord, past: Past) -> RunRecord:
    earlier = _earlier(record, past)
    problems = {result.id: result for result in record.problems if result.check != RUN_COMPLETE}
    ongoing = {
        key: earlier[key].since
        for key, result in problems.items()
        if key in earlier and not _is_news(result, earlier[key].result)
    }
    gone = [finding for key, finding in earlier.items() if key not in problems]
    fixed = _fixed(gone, record.results)
    comparison = Comparison(
        previous=past.run_before(record.time),
        pinned=past.pinned,
        new=tuple(key for key in problems if key not in ongoing),
        ongoing=ongoing,
        fixed=tuple(finding for finding in gone if finding.id in fixed),
        not_rechecked=tuple(finding for finding in gone if finding.id not in fixed),
    )
    return _with_completeness(replace(record, history=comparison))


def remember_findings(record: RunRecord, past: Past) -> None:
    """`record` has been marked. A change happens once, and so is never open."""
    for finding in record.history.fixed if record.history else ():
        del past.findings[finding.id]
    for result in record.problems:
        if result.check in (RUN_COMPLETE, *CHANGE_CHECKS):
            continue
        known = past.findings.get(result.id)
        if known and seconds_of(known.last_seen) > record.time:
            continue
        if known and record.since(result):
            # The first figure stays, so that a slow worsening adds up. An error settles nothing.
            stands = result.status in ("error", known.result.status)
            kept = known.result if stands else result
            past.findings[result.id] = replace(known, last_seen=record.started, result=kept)
        else:
            first = EarlierFinding(result.id, record.started, record.started, result)
            past.findings[result.id] = first


def _earlier(record: RunRecord, past: Past) -> dict[str, EarlierFinding]:
    return {k: f for k, f in past.findings.items() if seconds_of(f.since) <= record.time}


def _is_news(now: Result, then: Result) -> bool:
    """A known finding must not hide a worse one, or another one, of the same id."""
    if not set(now.hosts) <= set(then.hosts):
        return True
    if now.status != then.status:
        return WORST_FIRST.index(now.status) < WORST_FIRST.index(then.status)
    has_fallen = (
        now.low is not None
        and now.value is not None
        and now.value < _MUCH_LOWER * min(then.value or 0, now.low)
    )
    # Messages differ in their figures and partners; the remedy tells the kind of fault.
    return has_fallen or now.remedy != then.remedy


def _fixed(findings: Collection[EarlierFinding], results: Iterable[Result]) -> set[str]:
    """Only what was looked at again, on all of its hosts, and seen to be right."""
    concerned = {host for finding in findings for host in finding.result.hosts}
    by_host: defaultdict[str | None, list[Result]] = defaultdict(list)
    for result in results:
        for host in concerned.intersection(result.hosts) if result.hosts else (None,):
            by_host[host].append(result)

    def holds(test: Callable[[Result, Collection[Result]], bool], old: Result) -> bool:
        return all(test(old, by_host[host]) for host in old.hosts or (None,))

    fixed = {finding.id for finding in findings if holds(_is_cleared, finding.result)}
    # Some tests run only on suspects. What they found goes with the symptom that it explained.
    unneeded = {finding.id for finding in findings if holds(_is_unneeded, finding.result)}
    causes = {finding.id: finding.result.explained_by for finding in findings}
    for key in list(fixed):
        while (cause := causes[key]) and cause in unneeded and cause not in fixed:
            fixed.add(key := cause)
    return fixed | {key for key in unneeded if causes[key] in fixed}


def _again(old: Result, of_host: Iterable[Result]) -> list[Result]:
    return [r for r in of_host if (r.check, r.stage, r.test) == (old.check, old.stage, old.test)]


def _is_unneeded(old: Result, of_host: Collection[Result]) -> bool:
    return {result.skip_reason for result in _again(old, of_host)} == {"not-applicable"}


def _is_cleared(old: Result, of_host: Collection[Result]) -> bool:
    again = _again(old, of_host)
    if same_item := [result for result in again if result.item == old.item]:
        return all(result.status == "pass" for result in same_item)
    if old.test and old.item:
        return False  # that rail or that size was not tested
    # Some checks name an item only while it is at fault. But a NIC that has vanished is not named
    # either, and then a check of the same subject fails.
    subject = old.check.partition(".")[0]
    is_unwell = any(r.status in ("fail", "error") and r.check.startswith(subject) for r in of_host)
    return not is_unwell and {result.status for result in again} == {"pass"}


def _with_completeness(record: RunRecord) -> RunRecord:
    """Known findings are set aside, so they no longer excuse a run that covered too little."""
    if record.fail_on != "new":
        return record
    others = [result for result in record.results if result.check != RUN_COMPLETE]
    counted = [result for result in others if not record.since(result)]
    return replace(record, results=(*others, completeness(counted, record.coverage, record.stop)))
