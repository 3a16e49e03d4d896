"""Reads a YAML or JSON inventory, with the group_vars/ and host_vars/ beside it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fabverify.documents.values import Table
from fabverify.documents.variables import Variable, layer_of
from fabverify.documents.yaml_reader import read_yaml
from fabverify.inventory.ranges import expand_hosts
from fabverify.inventory.store import Entry, Inventory
from fabverify.model.errors import InputError, Origin, suggestion

_GROUP_KEYS = ("hosts", "vars", "children")
_VARS_SUFFIXES = ("", ".yml", ".yaml", ".json")


def read_inventory(path: Path) -> Inventory:
    document, top = read_yaml(path), Origin(str(path), 1)
    if document is not None and not isinstance(document, Table):
        raise InputError(top, "expected a YAML inventory: groups, such as all:, with hosts: inside")
    inventory = Inventory(path)
    _add_groups(inventory, _table(document, top, "an inventory"), "all")
    if not inventory.members["all"]:
        raise InputError(top, "the inventory has no hosts")
    _add_stored_variables(inventory.groups.values(), path.parent / "group_vars")
    _add_stored_variables(inventory.hosts.values(), path.parent / "host_vars")
    return inventory


def _add_groups(inventory: Inventory, groups: Table, parent: str) -> None:
    for name, value in groups.items():
        group = inventory.add_group(name, groups.origins[name], parent)
        body = _table(value, groups.origins[name], f"group {name}")
        for key, section in body.items():
            origin = body.origins[key]
            if key not in _GROUP_KEYS:
                hint = suggestion(key, _GROUP_KEYS)
                raise InputError(origin, f"group {name} cannot have the key {key}{hint}")
            table = _table(section, origin, f"{key} of group {name}")
            if key == "vars":
                group.inline.update(layer_of(table))
            elif key == "hosts":
                _add_hosts(inventory, table, name)
            else:
                _add_groups(inventory, table, name)


def _add_hosts(inventory: Inventory, hosts: Table, group: str) -> None:
    for entry, value in hosts.items():
        origin = hosts.origins[entry]
        try:
            names, port = expand_hosts(entry)
        except ValueError as error:
            raise InputError(origin, str(error)) from None
        variables = {} if port is None else {"ansible_port": Variable(port, origin)}
        variables |= layer_of(_table(value, origin, f"the variables of {entry}"))
        for name in names:
            inventory.add_host(name, origin, group).inline.update(variables)


def _table(value: object, origin: Origin, what: str) -> Table:
    if value is None:
        return Table()
    if not isinstance(value, Table):
        found = "a list" if isinstance(value, list) else "one value"
        raise InputError(origin, f"{what} must be a mapping (lines like `name:`), not {found}")
    return value


def _add_stored_variables(entries: Iterable[Entry], folder: Path) -> None:
    if not folder.is_dir():
        return
    present = {path.name for path in folder.iterdir()}
    for entry in entries:
        # As in Ansible, only the first form that exists is read.
        forms = [entry.name + suffix for suffix in _VARS_SUFFIXES if entry.name + suffix in present]
        for file in _vars_files(folder / forms[0]) if forms else ():
            entry.stored.update(layer_of(_table(read_yaml(file), Origin(str(file), 1), "the file")))


def _vars_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        is_leftover = child.name.startswith(".") or child.name.endswith("~")
        if child.suffix in _VARS_SUFFIXES and not is_leftover:
            yield from _vars_files(child)
