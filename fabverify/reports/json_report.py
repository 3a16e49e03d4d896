"""report.json: the run record itself. docs/reports.md describes the fields."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields

from fabverify import __version__
from fabverify.model.plain import plain
from fabverify.model.record import RunRecord
from fabverify.model.results import Result

SCHEMA = 1

_RESULT_FIELDS = ("id", *(field.name for field in fields(Result)))


def result_json(result: Result) -> dict[str, object]:
    return {name: getattr(result, name) for name in _RESULT_FIELDS}


def json_report(record: RunRecord) -> Iterator[str]:
    """One entry a line, which suits grep and never holds the whole document in memory."""
    heading = {
        "schema": SCHEMA,
        "fabverify": __version__,
        "verdict": record.verdict,
        "exit_code": record.exit_code,
        "finished": record.stop is None,
        "simulated": record.simulated,
        "strict": record.strict,
        "inventory": record.inventory,
        "playbook": record.playbook,
        "started": record.started,
        "retest_of": record.retest_of,
        "seconds": round(record.seconds, 2),
        "stop": plain(record.stop),
        "coverage": plain(record.coverage),
        "good_nodes": record.good_nodes,
    }
    yield "{\n"
    for key, value in heading.items():
        yield f'"{key}": {json.dumps(value)},\n'
    for key, entries in (
        ("culprits", map(plain, record.culprits)),
        ("results", map(result_json, record.results)),
        ("measurements", map(plain, record.measurements)),
    ):
        yield f'"{key}": ['
        yield from _lines(map(json.dumps, entries))
        yield "],\n"
    yield '"facts": {'
    yield from _lines(f"{json.dumps(host)}: {json.dumps(f)}" for host, f in record.facts.items())
    yield "}\n}\n"


def _lines(entries: Iterable[str]) -> Iterator[str]:
    for index, entry in enumerate(entries):
        yield f"{',' if index else ''}\n  {entry}"
    yield "\n"
