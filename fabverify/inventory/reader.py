"""Reads an inventory from a file of any format, a directory, a program or a list of hosts."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fabverify.documents.files import is_present, read_text
from fabverify.documents.json_reader import parse_json
from fabverify.documents.values import Table
from fabverify.documents.yaml_reader import is_encrypted, parse_yaml
from fabverify.inventory.dynamic import add_program, is_program
from fabverify.inventory.host_list import add_host_list
from fabverify.inventory.ini_format import IniReader
from fabverify.inventory.json_format import add_listing
from fabverify.inventory.store import Inventory
from fabverify.inventory.vars_files import add_vars_files, files_under
from fabverify.inventory.yaml_format import add_yaml
from fabverify.model.errors import InputError, Origin

# What Ansible passes over in a directory.
_NOT_A_SOURCE = re.compile(
    r"^\.|^(?:host_vars|group_vars|vars_plugins)$|~$"
    r"|\.(?:pyc|pyo|swp|bak|rpm|md|txt|rst|orig|cfg|retry)$"
)
_FIRST_LINE = re.compile(r"^[ \t]*([^\s#;].*)", re.MULTILINE)
_YAML_START = re.compile(r"---|%YAML|\{|- |[^\s=\[]+ *:(?:\s|$)")
_NO_HOSTS = "the inventory has no hosts"
_CONVERT = "save it with `ansible-inventory -i FILE --list >inventory.json`, and give that"


def read_inventory(path: Path) -> Inventory:
    inventory = read_source(path)
    if not inventory.hosts:
        raise InputError(Origin(str(path)), _NO_HOSTS)
    return inventory


def read_source(path: Path) -> Inventory:
    """As read_inventory, but groups without hosts will do."""
    inventory = Inventory(path)
    if is_present(path):
        _add_path(inventory, path)
    else:
        add_host_list(inventory, str(path))
    if not inventory.members["all"] and inventory.children("all") == ["ungrouped"]:
        raise InputError(Origin(str(path)), _NO_HOSTS)
    return inventory


def _add_path(inventory: Inventory, path: Path) -> None:
    files = list(_sources_in(path)) if path.is_dir() else [path]
    if any(map(is_program, files)):
        # A trial with the other files, so that a folder given by mistake is refused before any
        # program in it is run.
        _read_files(Inventory(path), [file for file in files if not is_program(file)])
    _read_files(inventory, files).refuse_undeclared_groups()
    add_vars_files(inventory, path if path.is_dir() else path.parent)


def _sources_in(folder: Path) -> Iterator[Path]:
    return files_under(folder, lambda path: not _NOT_A_SOURCE.search(path.name))


def _read_files(inventory: Inventory, files: Sequence[Path]) -> IniReader:
    """Returns the reader of the INI files, which may still be waiting for groups."""
    ini = IniReader(inventory)
    for file in files:
        if is_program(file):
            add_program(inventory, file)
            continue
        text, top = read_text(file), Origin(str(file), 1)
        if is_encrypted(text):
            raise InputError(top, f"encrypted with Ansible Vault; {_CONVERT}")
        if file.suffix == ".toml":
            raise InputError(top, f"TOML inventories are not read; {_CONVERT}")
        if file.suffix == ".csv" and "," in text:  # its headings and every cell would be hosts
            raise InputError(top, "a table is not read; save its column of host names by itself")
        if _is_yaml(file, text):
            _add_document(inventory, text, top)
        elif text.startswith("#!/"):
            raise InputError(top, "this is a program, but it is not executable; chmod +x it")
        else:
            ini.read(text, str(file))
    return ini


def _is_yaml(file: Path, text: str) -> bool:
    first = _FIRST_LINE.search(text)
    return file.suffix in (".yml", ".yaml", ".json") or bool(first and _YAML_START.match(first[1]))


def _add_document(inventory: Inventory, text: str, top: Origin) -> None:
    document = parse_yaml(text, top.source, keep_conflicts=True)
    if document is None:
        return
    if not isinstance(document, Table):
        raise InputError(top, "expected a YAML inventory: groups, such as all:, with hosts: inside")
    if isinstance(document.get("plugin"), str):
        raise InputError(document.origins["plugin"], f"inventory plugins are not run; {_CONVERT}")
    if "_meta" in document:
        add_listing(inventory, parse_json(text, top.source), Origin(top.source))
    else:
        add_yaml(inventory, document)
