"""The reports that a run writes, by file name."""

from collections.abc import Callable, Iterable, Mapping

from fabverify.model.record import RunRecord
from fabverify.reports.html import html
from fabverify.reports.json_report import json_report
from fabverify.reports.junit import junit


def good_nodes(record: RunRecord) -> Iterable[str]:
    """One name a line and nothing else, for `--limit @FILE` and Slurm's `--nodefile`."""
    return (f"{host}\n" for host in record.good_nodes)


REPORTS: Mapping[str, Callable[[RunRecord], Iterable[str]]] = {
    "junit.xml": junit,
    "report.json": json_report,
    "report.html": html,
    "good-nodes.txt": good_nodes,
}
