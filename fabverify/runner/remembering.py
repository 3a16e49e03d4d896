"""A run's use of its history file, which may never cost the run its reports."""

from dataclasses import replace
from pathlib import Path

from fabverify.history import store
from fabverify.history.coverage import last_benchmarked
from fabverify.history.looking_back import findings_against, remember, why_unfit
from fabverify.history.marks import marked
from fabverify.history.past import DAY, Limits
from fabverify.model.comparison import HISTORY
from fabverify.model.errors import InputError, Origin
from fabverify.model.record import RunRecord
from fabverify.model.results import Finding, Result, result_of
from fabverify.runner.ledger import Ledger
from fabverify.runner.plan import Plan

_REMEDY = (
    "If it is locked, end what holds it. If it is damaged, move it aside; "
    "`fabverify history FILE --add RUN` rebuilds it from saved runs."
)


def least_recently_tested_first(plan: Plan, history: Path | None) -> Plan:
    """Nodes that were tested together keep the inventory's order."""
    if history is None:
        return plan
    try:
        with store.reading(history) as past:
            times = last_benchmarked(past)
    except InputError:
        return plan  # the end of the run tries again, and reports it

    def turn(host: str) -> int:
        return times.get(host, 0)

    plays = (
        replace(
            play,
            nodes=tuple(sorted(play.nodes, key=lambda node: turn(node.name))),
            tasks=tuple(replace(t, hosts=tuple(sorted(t.hosts, key=turn))) for t in play.tasks),
        )
        for play in plan.plays
    )
    return replace(plan, plays=tuple(plays))


def with_history(history: Path, record: RunRecord, plan: Plan, ledger: Ledger) -> RunRecord:
    """Only for a run that finished: a stopped one's findings would be known before anyone knew."""
    limits = _limits(plan)
    try:
        with store.updating(history, record.time, record.time - limits.keep_days * DAY) as past:
            if cause := why_unfit(past, record):
                raise InputError(Origin(str(history)), cause)
            # Through the ledger, so that the site's severities and waivers apply.
            ledger.add(findings_against(past, record, limits))
            compared = marked(ledger.record(record, record.seconds, None), past)
            remember(past, compared, limits)
    except Exception as error:  # even a bug here must leave the night's report whole
        ledger.add([_unusable(str(error) if isinstance(error, InputError) else repr(error))])
        return ledger.record(record, record.seconds, None)
    return compared


def _unusable(cause: str) -> Result:
    message = f"the history was not used, so every finding counts as new: {cause}"
    finding = Finding("warn", message, _REMEDY)
    return result_of(finding, "history.file", HISTORY, (), cluster_wide=True)


def _limits(plan: Plan) -> Limits:
    """Where the nodes' settings differ, the most careful holds."""
    settings = [node.settings for node in plan.nodes.values()]
    return Limits(
        keep_days=max(each.history_days for each in settings),
        drop=min(each.checks.slide.drop_percent for each in settings) / 100,
        untested_days=min(each.checks.rolling.days for each in settings),
    )
