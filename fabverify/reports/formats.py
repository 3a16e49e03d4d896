"""The reports that a run writes, by file name."""

from collections.abc import Callable, Iterable, Mapping

from fabverify.model.record import RunRecord
from fabverify.reports.html import html
from fabverify.reports.json_report import json_report
from fabverify.reports.junit import junit

REPORTS: Mapping[str, Callable[[RunRecord], Iterable[str]]] = {
    "junit.xml": junit,
    "report.json": json_report,
    "report.html": html,
}
