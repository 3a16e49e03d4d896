"""Turns records into what JSON can hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass


def plain(value: object, text: Callable[[str], str] = str) -> object:
    """Every string passes through `text`. Infinity, which JSON lacks, becomes "unlimited"."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "unlimited" if value > 0 else None
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, tuple | list):
        return [plain(item, text) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item, text) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name), text) for field in fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form")
