"""Hosts given in place of a file: gpu[1-4], `a,b,c`, or `a,` for one."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from fabverify.inventory.ranges import is_host_name, split_entries
from fabverify.inventory.store import Inventory
from fabverify.model.errors import InputError, Origin
from fabverify.model.text import excerpt

_FILE_ENDINGS = {"yml", "yaml", "json", "ini", "toml", "txt", "cfg", "conf", "csv", "py", "sh"}


def add_host_list(inventory: Inventory, text: str) -> None:
    """`text` names no file. Unless it can only mean hosts, it is taken for a mistyped name."""
    origin, entries = Origin(excerpt(text)), split_entries(text)
    is_like_a_file = "/" in text or any(map(_has_file_ending, entries))
    is_like_a_file |= os.path.lexists(text.replace(",", "."))
    if is_like_a_file or not ("," in text or "[" in text):
        raise InputError(origin, f"no such file or directory{_hint(text, is_like_a_file)}")
    for entry in entries:
        inventory.add_hosts(entry, origin, "ungrouped", {})
    _refuse_namesakes(entries, inventory.hosts, origin)


def _refuse_namesakes(entries: Sequence[str], hosts: Iterable[str], origin: Origin) -> None:
    """`prod,staging` and `hosts,` more likely mean the files of those names."""
    for ending in (".yml", ".yaml", ".ini"):
        if len(entries) == 1 and os.path.lexists(file := entries[0] + ending):
            cause = f"this may be a host, or a slip for {file}"
            raise InputError(origin, f"{cause}; give that file, or run from another directory")
    if host := next(filter(_is_inventory_here, hosts), None):
        cause = f"{host} is a file or directory here, so this may not be a list of hosts"
        raise InputError(origin, f"{cause}; give one inventory, or run from another directory")


def _is_inventory_here(name: str) -> bool:
    """Not true of a directory that merely keeps a host's logs or reports."""
    signs = ("hosts*", "*_vars", "*.y*ml", "*.ini")
    return Path(name).is_file() or any(any(Path(name).glob(sign)) for sign in signs)


def _has_file_ending(entry: str) -> bool:
    """Also true of the `yml` in prod,yml: the comma is next to the full stop."""
    return entry.rpartition(".")[2].lower() in _FILE_ENDINGS


def _hint(text: str, is_like_a_file: bool) -> str:
    path = Path(text)
    with suppress(OSError):
        if near := get_close_matches(path.name, [file.name for file in path.parent.iterdir()], n=1):
            return f"; did you mean {path.parent / near[0]}?"
    if is_host_name(text) and not is_like_a_file:
        return f"; if it is a host, put a comma after it: {text},"
    return ""
