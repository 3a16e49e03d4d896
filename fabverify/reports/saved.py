"""Reads a saved run back into the record that wrote it."""

import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fabverify.model.errors import InputError, Origin
from fabverify.model.record import RunRecord
from fabverify.reports.json_report import SCHEMA


def read_saved_run(path: Path) -> RunRecord:
    """`path` is a report.json, or the folder that has one."""
    file = path / "report.json" if path.is_dir() else path
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(Origin(str(file)), f"cannot read it: {error.strerror}") from None
    except ValueError as error:
        raise InputError(Origin(str(file), getattr(error, "lineno", None)), "not JSON") from None
    if not isinstance(document, dict) or document.get("schema") != SCHEMA:
        raise InputError(Origin(str(file)), f"not a fabverify report of schema {SCHEMA}")
    try:
        return TypeAdapter(RunRecord).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(Origin(str(file)), f"{place}: {first['msg']}") from None
