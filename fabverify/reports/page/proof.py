"""What stands behind a finding, so that the page makes its case without the evidence folder."""

from collections.abc import Mapping
from dataclasses import dataclass

from fabverify.model.benchmarks import Expected, Measurement
from fabverify.model.equipment import details_of
from fabverify.model.record import RunRecord
from fabverify.model.results import Result
from fabverify.reports.entries import Entry

MAX_RESULTS = 12


@dataclass(frozen=True, slots=True)
class Proof:
    results: tuple[Result, ...]
    left_out: int
    parts: tuple[str, ...]  # what a vendor asks for
    job: Measurement | None
    table: tuple[tuple[int, float, Expected | None], ...]


def proof(entry: Entry, record: RunRecord, jobs: Mapping[str, Measurement]) -> Proof:
    """`jobs` are the record's, by their evidence."""
    results = [result for each in (entry, *entry.consequences) for result in each.results]
    shown = results[:MAX_RESULTS]
    paths = (entry.evidence, *(result.evidence for result in shown))
    job = next((jobs[path] for path in paths if path and path in jobs), None)
    bands = {band.size: band for band in job.expected} if job else {}
    table = tuple((row.size, row.busbw, bands.get(row.size)) for row in job.rows) if job else ()
    devices = dict.fromkeys((r.hosts[0], r.item) for r in shown if r.item and not r.cluster_wide)
    parts = (_part(host, item, record.facts.get(host)) for host, item in devices)
    return Proof(
        tuple(shown), len(results) - len(shown), tuple(filter(None, parts)), job, table[-16:]
    )


def _part(host: str, item: str, facts: object) -> str | None:
    details = [f"{d.name} {d.value}" for d in details_of(facts) if item in (d.item, d.alias)]
    return f"{host} {item}: {', '.join(details)}" if details else None
