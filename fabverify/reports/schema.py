"""The JSON Schema of report.json, derived from the records that it is written from."""

import json
from typing import get_args

from pydantic import TypeAdapter

from fabverify.model.record import RunRecord, Verdict
from fabverify.model.results import WORST_FIRST
from fabverify.reports.json_report import SCHEMA

# What the file has besides the record's own fields
_OUTCOME = {
    "schema": {"const": SCHEMA},
    "verdict": {"enum": list(get_args(Verdict))},
    "exit_code": {"type": "integer"},
    "finished": {"type": "boolean"},
    "counts": {
        "description": "Results by the status that they count as, after --strict and --fail-on.",
        "type": "object",
        "properties": {status: {"type": "integer"} for status in WORST_FIRST},
    },
}
_ID = {"description": "The same on every run.", "type": "string"}


def json_schema() -> str:
    derived = TypeAdapter(RunRecord).json_schema(mode="serialization")
    result = {"$ref": "#/$defs/Result", "properties": {"id": _ID}, "required": ["id"]}
    results = {"type": "array", "items": result}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "fabverify report.json",
        "description": "Later versions may add fields, and values to an enum.",
        "type": "object",
        "required": [*_OUTCOME, *derived["required"], "coverage", "results", "culprits"],
        "properties": {**_OUTCOME, **derived["properties"], "results": results},
        "$defs": derived["$defs"],
    }
    del schema["properties"]["fabverify"]["default"]
    return json.dumps(_without_titles(schema), indent=2) + "\n"


def _without_titles(schema: object, is_property: bool = False) -> object:
    """pydantic repeats each field's name as its title."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: (
            {name: _without_titles(each, True) for name, each in value.items()}
            if key == "properties"
            else _without_titles(value)
        )
        for key, value in schema.items()
        if not (is_property and key == "title")
    }
