"""The group_vars/ and host_vars/ beside an inventory."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fabverify.documents.files import read_text
from fabverify.documents.variables import layer_of
from fabverify.documents.yaml_reader import is_encrypted, parse_yaml
from fabverify.inventory.store import Entry, Inventory
from fabverify.inventory.yaml_format import as_table
from fabverify.model.errors import InputError, Origin

_SUFFIXES = ("", ".yml", ".yaml", ".json")


def add_vars_files(inventory: Inventory, folder: Path) -> None:
    _add(inventory.groups.values(), folder / "group_vars")
    _add(inventory.hosts.values(), folder / "host_vars")


def files_under(
    path: Path, is_wanted: Callable[[Path], bool], above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """`path` if it is a file, else the files at any depth under it, in order of name."""
    if not path.is_dir():
        yield path
        return
    if (real := path.resolve()) in above:
        raise InputError(Origin(str(path)), "this link leads back to a directory that holds it")
    for child in filter(is_wanted, _listed(path)):
        yield from files_under(child, is_wanted, above | {real})


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise InputError(Origin(str(folder)), f"cannot read it: {error.strerror}") from None


def _add(entries: Iterable[Entry], folder: Path) -> None:
    if not folder.is_dir():
        return
    present = {path.name for path in _listed(folder)}
    for entry in entries:
        # As in Ansible, only the first form that exists is read.
        forms = [entry.name + suffix for suffix in _SUFFIXES if entry.name + suffix in present]
        if not forms:
            continue
        for file in files_under(folder / forms[0], _holds_variables):
            text = read_text(file)
            if is_encrypted(text):
                entry.encrypted += (str(file),)
                continue
            document = parse_yaml(text, str(file), keep_conflicts=True)
            entry.stored.update(layer_of(as_table(document, Origin(str(file), 1), "the file")))


def _holds_variables(path: Path) -> bool:
    is_leftover = path.name.startswith(".") or path.name.endswith("~")
    has_right_suffix = not path.suffix if path.is_dir() else path.suffix in _SUFFIXES
    return has_right_suffix and not is_leftover
