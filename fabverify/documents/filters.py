"""Jinja2's sandbox, with the Ansible filters and tests that inventories commonly use."""

import os
import re
import shlex
from collections.abc import Callable, Mapping

from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fabverify.model.versions import VersionRange

_RELATIONS = {"eq": "==", "ne": "!=", "ge": ">=", "le": "<=", "gt": ">", "lt": "<"}


def to_bool(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def ternary(value: object, if_true: object, if_false: object) -> object:
    return if_true if value else if_false


def regex_replace(value: object, pattern: str, replacement: str = "") -> str:
    return re.sub(pattern, replacement, str(value))


def combine(*mappings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def quote(value: object) -> str:
    return shlex.quote("" if value is None else str(value))


def split(value: object, separator: str | None = None) -> list[str]:
    return str(value).split(separator)


def match(value: object, pattern: str) -> bool:
    return re.match(pattern, str(value)) is not None


def search(value: object, pattern: str) -> bool:
    return re.search(pattern, str(value)) is not None


def version(value: object, other: object, relation: str = "==") -> bool:
    return VersionRange(f"{_RELATIONS.get(relation, relation)}{other}").admits(str(value))


def lookup(plugin: str, *terms: str, default: object = "", **_: object) -> object:
    if plugin.removeprefix("ansible.builtin.") != "env" or len(terms) != 1:
        raise ValueError("only lookup('env', NAME) is supported; give the value with -e instead")
    return os.environ.get(terms[0], default)


_FILTERS: Mapping[str, Callable[..., object]] = {
    "bool": to_bool,
    "combine": combine,
    "quote": quote,
    "regex_replace": regex_replace,
    "split": split,
    "ternary": ternary,
}
_TESTS: Mapping[str, Callable[..., bool]] = {"match": match, "search": search, "version": version}


def new_sandbox(*, trim_blocks: bool = False) -> ImmutableSandboxedEnvironment:
    """An undefined variable is an error in it, and not empty text."""
    sandbox = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, trim_blocks=trim_blocks
    )
    sandbox.filters.update(_FILTERS)
    sandbox.tests.update(_TESTS)
    sandbox.globals["lookup"] = lookup
    return sandbox
