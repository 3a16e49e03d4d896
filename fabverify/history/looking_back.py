"""Compares a run with the past, adds it to the past, or pins it as the one to be held to."""

from dataclasses import replace
from hashlib import sha256

from fabverify.history.changes import changes, remember_readings
from fabverify.history.coverage import remember_visits, rolling_coverage
from fabverify.history.marks import marked, remember_findings
from fabverify.history.past import Limits, Past, PastRun
from fabverify.history.slides import pin_figures, remember_figures, slides
from fabverify.model.comparison import HISTORY
from fabverify.model.record import RunRecord
from fabverify.model.results import Result


def findings_against(past: Past, record: RunRecord, limits: Limits) -> list[Result]:
    """What no single run can show."""
    return [
        *slides(record, past, limits),
        *changes(record, past),
        *rolling_coverage(record, past, limits),
    ]


def remember(past: Past, record: RunRecord, limits: Limits) -> None:
    """A run that is there already stays as it is."""
    if _key(record) in past.runs:
        return
    remember_findings(marked(record, past), past)
    remember_figures(record, past, limits)
    remember_readings(record, past)
    remember_visits(record, past)
    past.runs[_key(record)] = _heading(record)


def pin(past: Past, record: RunRecord) -> None:
    unpin(past)
    past.pinned_runs[_key(record)] = _heading(record)
    pin_figures(record, past)


def unpin(past: Past) -> None:
    past.pinned_runs.clear()
    past.pinned_figures.clear()


def why_unfit(past: Past, record: RunRecord) -> str | None:
    """Why the run cannot be added. The demo's nodes have names that real ones may have too."""
    runs = [*past.runs.values(), *past.pinned_runs.values()]
    if any(run.simulated != record.simulated for run in runs):
        return "simulated and real runs cannot share a history"
    return None


def on_its_own(record: RunRecord) -> RunRecord:
    """The run as it would have been without a history."""
    results = tuple(result for result in record.results if result.stage != HISTORY)
    return replace(record, results=results, history=None, fail_on="any")


def _key(record: RunRecord) -> str:
    """Two runs can start in the same second."""
    rest = f"{record.inventory} {record.playbook} {record.seconds} {record.nodes}"
    return f"{record.started} {sha256(rest.encode(errors='replace')).hexdigest()[:10]}"


def _heading(record: RunRecord) -> PastRun:
    coverage = str(record.coverage)
    return PastRun(record.started, record.playbook, record.verdict, coverage, record.simulated)
