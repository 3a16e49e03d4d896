"""Rolling coverage: a busy cluster is benchmarked a part at a time, and no part is forgotten."""

from collections.abc import Iterator
from dataclasses import replace

from fabverify.history.past import DAY, Limits, Past, Visits
from fabverify.model.comparison import HISTORY
from fabverify.model.record import RunRecord
from fabverify.model.results import Finding, Result, result_of

_CHECK = "history.coverage"
_REMEDY = "Reserve them for a run, or run more often."


def last_benchmarked(past: Past) -> dict[str, int]:
    return {host: at for host, visits in past.visits.items() if (at := visits.benchmarked)}


def rolling_coverage(record: RunRecord, past: Past, limits: Limits) -> Iterator[Result]:
    if not record.coverage.required:
        return
    visits, start = _visits(record, past), record.time - limits.untested_days * DAY
    due = [host for host, each in visits.items() if (each.benchmarked or 0) < start]
    # A node that has just joined the history has not had its time yet.
    overdue = [host for host in due if visits[host].first < start]
    tested = len(visits) - len(due)
    message = f"{tested} of {len(visits)} nodes benchmarked within {limits.untested_days:g} days"
    finding = Finding("pass", message, value=tested, low=len(visits), unit="nodes")
    if overdue:
        finding = replace(
            finding, status="warn", message=f"overdue: only {message}", remedy=_REMEDY
        )
    result = result_of(finding, _CHECK, HISTORY, tuple(overdue or visits), cluster_wide=True)
    yield replace(result, undecided=bool(overdue))


def remember_visits(record: RunRecord, past: Past) -> None:
    past.visits.update(_visits(record, past))


def _visits(record: RunRecord, past: Past) -> dict[str, Visits]:
    """With this run's. A node that missed a stage for want of time must be early in the next."""
    cut_short = (r for r in record.results if r.skip_reason in ("busy", "out-of-time") and r.test)
    tested = {host for job in record.measurements for host in job.hosts}
    tested -= {result.hosts[0] for result in cut_short if not result.cluster_wide}
    visits = {}
    for host in record.nodes:
        known = past.visits.get(host, Visits(record.time))
        latest = max(known.benchmarked or 0, record.time) if host in tested else known.benchmarked
        visits[host] = Visits(min(known.first, record.time), latest)
    return visits
