"""report.html: the whole case in one file, with no scripts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.resources import TEMPLATES
from fabverify.model.units import format_size
from fabverify.reports import wording
from fabverify.reports.digest import digest, not_applicable, tally
from fabverify.reports.entries import Entry
from fabverify.reports.page import appendix
from fabverify.reports.page.curves import by_nodes, by_size
from fabverify.reports.page.grid import grid
from fabverify.reports.page.plot import Plot
from fabverify.reports.page.proof import proof
from fabverify.reports.page.rails import SHADES, heat_maps

MAX_FINDINGS = 200


def html(record: RunRecord, run_folder: str = ".") -> Iterator[str]:
    """`run_folder` leads from the page to the folder that has the evidence."""
    view = digest(record)
    shown = view.findings[:MAX_FINDINGS]
    jobs = {job.evidence: job for job in record.measurements}
    numbers = _numbers(shown, record)
    cabling = [result for result in record.results if result.check.startswith("cabling.")]
    return (
        _environment(run_folder)
        .get_template("report.html.j2")
        .generate(
            record=record,
            digest=view,
            findings=[(n, entry, proof(entry, record, jobs)) for n, entry in enumerate(shown, 1)],
            numbers=numbers,
            grid=grid(record, numbers),
            by_size=list(map(Plot, by_size(record.measurements))),
            by_nodes=list(map(Plot, by_nodes(record.measurements))),
            heat_maps=list(heat_maps(record)),
            shades=SHADES,
            cabling_tally=tally(Counter(result.status for result in cabling)),
            cabling_faults=[r for r in cabling if r.status not in ("pass", "skip")],
            not_applicable=not_applicable(record),
            equipment=appendix.equipment(record),
            commands=appendix.commands(record),
            thresholds=list(appendix.thresholds(record)),
        )
    )


def _numbers(entries: Sequence[Entry], record: RunRecord) -> dict[str, int]:
    """For each result's id, the number of the finding that tells of it or of its cause."""
    numbers = {
        result.id: number
        for number, entry in enumerate(entries, 1)
        for each in (entry, *entry.consequences)
        for result in each.results
    }
    causes = {r.id: numbers[r.explained_by] for r in record.problems if r.explained_by in numbers}
    return causes | numbers


def _environment(run_folder: str) -> Environment:
    def link(evidence: str | None) -> str | None:
        """A saved run may come from anyone, so a link leads only into its own folder."""
        if not evidence or not evidence.startswith("evidence/") or ".." in evidence.split("/"):
            return None
        return quote(evidence if run_folder == "." else f"{run_folder}/{evidence}")

    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "link": link,
        "fold": fold,
        "size": format_size,
        "cropped": wording.cropped,
        "figures": wording.figures,
        "minute": wording.minute,
        "quantity": wording.quantity,
    }
    return environment
