"""Known error messages and fallback reasons, read from the data files beside this one."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

from fabverify.documents.schema import Schema, Text, read_named


class Signature(Schema):
    name: Text
    match: re.Pattern[str]
    cause: Text
    remedy: Text
    blame: Literal["reporter", "peer", "either", "launch"] = "reporter"
    secondary: bool = False


@cache
def _signatures(file: str) -> tuple[Signature, ...]:
    return tuple(read_named(Signature, Path(__file__).with_name(file)).values())


def error_signature(line: str) -> Signature | None:
    return next((s for s in _signatures("errors.yml") if s.match.search(line)), None)


def fallback_reason(message: str) -> Signature | None:
    return next((s for s in _signatures("fallbacks.yml") if s.match.search(message)), None)
