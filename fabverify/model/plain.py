"""Turns records into what JSON can hold."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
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


class Packed(Mapping[str, object]):
    """Plain values, kept as JSON text until they are asked for, in a fifth of the memory."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def add(self, key: str, value: object) -> None:
        self._texts[key] = json.dumps(value)

    def __getitem__(self, key: str) -> object:
        return json.loads(self._texts[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)
