"""The reports that a run writes, by file name."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from fabverify.model.record import RunRecord
from fabverify.reports.drain import drain_script
from fabverify.reports.html import html
from fabverify.reports.json_report import json_report
from fabverify.reports.junit import junit

Renderer = Callable[[RunRecord], Iterable[str]]


def good_nodes(record: RunRecord) -> Iterator[str]:
    """A name a line, as `srun --nodelist` and `mpirun --hostfile` read them."""
    return (f"{host}\n" for host in record.good_nodes)


# The page is last: it is the most work, and the others do not wait for it.
REPORTS: Mapping[str, Renderer] = {
    "junit.xml": junit,
    "report.json": json_report,
    "good-nodes.txt": good_nodes,
    "drain.sh": drain_script,
    "report.html": html,
}
