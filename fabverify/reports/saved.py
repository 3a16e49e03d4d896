"""Reads a saved run back into the record that wrote it."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fabverify.model.errors import InputError, Origin
from fabverify.model.record import RunRecord, seconds_of
from fabverify.model.results import Result
from fabverify.model.text import excerpt, printable
from fabverify.model.units import GIB, format_size
from fabverify.reports.json_report import SCHEMA

MAX_BYTES = 4 * GIB

_MAX_DIGITS = 24
_RESULT = TypeAdapter(Result)


def read_saved_run(path: Path) -> RunRecord:
    """`path` is a report.json, or the folder that has one. Unknown fields are ignored."""
    file = path / "report.json" if path.is_dir() else path
    origin, document = Origin(str(file)), _document(file)
    if not isinstance(document, dict) or not {"schema", "results", "coverage"} <= document.keys():
        raise InputError(origin, "it is not the report.json of a run")
    if document["schema"] != SCHEMA:
        cause = f"it has schema {document['schema']}, and this fabverify reads schema {SCHEMA}"
        raise InputError(origin, cause)
    try:
        record = TypeAdapter(RunRecord).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(origin, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if flaw := _flaw(record):
        raise InputError(origin, flaw)
    if document.get("verdict", record.verdict) != record.verdict:
        cause = f"its verdict is {document['verdict']}, but its results give {record.verdict}"
        raise InputError(origin, cause)
    return record


def _document(file: Path) -> object:
    origin = Origin(str(file))
    try:
        if file.stat().st_size > MAX_BYTES or file.is_char_device():
            raise InputError(origin, f"it is not a file of at most {format_size(MAX_BYTES)}")
        return json.loads(file.read_bytes(), object_hook=_compact, parse_int=_integer)
    except OSError as error:
        raise InputError(origin, f"cannot read it: {error.strerror}") from None
    except json.JSONDecodeError as error:
        cause = f"it is not JSON, or it is cut short ({error.msg})"
        raise InputError(Origin(str(file), error.lineno), cause) from None
    except (ValueError, RecursionError):
        raise InputError(origin, "it is not the report.json of a run") from None


def _compact(entry: dict[str, Any]) -> object:
    """Results become records as they are read: 800,000 of them would not fit as dictionaries."""
    for key, value in entry.items():
        if isinstance(value, str):
            entry[key] = _text(value)
        elif isinstance(value, list):
            entry[key] = [_text(each) if isinstance(each, str) else each for each in value]
    if "check" in entry and "status" in entry:
        try:
            return _RESULT.validate_python(entry)
        except ValidationError:
            pass  # the whole document's validation says where it is
    return entry


def _integer(digits: str) -> float:
    """One too long for any count would overflow whatever computes with it."""
    return int(digits) if len(digits) <= _MAX_DIGITS else float(digits)


def _text(text: str) -> str:
    return sys.intern(printable(text))


def _flaw(record: RunRecord) -> str | None:
    """What the types alone allow, and no run would write."""
    for name, time in (("started", record.started), ("retest_of", record.retest_of)):
        try:
            if time is not None:
                seconds_of(time)
        except (ValueError, OverflowError):
            return f"{name}: {excerpt(time or '')!r} is not a date and time"
    for index, result in enumerate(record.results):
        if not result.hosts and not result.cluster_wide:
            return f"results.{index}.hosts: it is empty"
    for index, job in enumerate(record.measurements):
        if not job.hosts or not all(row.placements for row in job.rows):
            return f"measurements.{index}: it has no hosts, or a row with no figures"
        bands = (edge for each in job.expected for edge in (each.low, each.typical, each.high))
        if not all(math.isfinite(each or 0) for each in (*bands, *(r.busbw for r in job.rows))):
            return f"measurements.{index}: it has a bandwidth that is not a number"
    return None
