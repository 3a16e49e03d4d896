"""OpenSSH's patterns: * and ? are the only wildcards, and a match with ! vetoes the rest."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def has_wildcards(pattern: str) -> bool:
    return any(character in pattern for character in "*?!")


def matches(name: str, patterns: Iterable[str]) -> bool:
    # Brackets are literal, as in [gpu*]:2222.
    found = [p for p in patterns if fnmatchcase(name, p.removeprefix("!").replace("[", "[[]"))]
    return bool(found) and not any(pattern.startswith("!") for pattern in found)
