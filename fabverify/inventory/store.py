"""The hosts and groups that a reader fills in, and Ansible's order of precedence among them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from fabverify.documents.variables import Layer, Variable, Variables
from fabverify.model.errors import InputError, Origin
from fabverify.model.hostlist import MAX_HOSTS


@dataclass
class Entry:
    """A host or a group. `stored` comes from host_vars/ or group_vars/, and outranks `inline`."""

    name: str
    origin: Origin
    inline: dict[str, Variable] = field(default_factory=dict)
    stored: dict[str, Variable] = field(default_factory=dict)
    parents: list[str] = field(default_factory=list)


class Inventory:
    """Filled by a reader through the add_ methods, and only read after that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hosts: dict[str, Entry] = {}
        self.groups = {name: Entry(name, Origin(str(path))) for name in ("all", "ungrouped")}

    def add_group(self, name: str, origin: Origin, parent: str = "all") -> Entry:
        if name == "all" and parent != "all":
            raise InputError(origin, "all cannot be the child of another group")
        return _adopt(self.groups.setdefault(name, Entry(name, origin)), parent)

    def add_host(self, name: str, origin: Origin, group: str) -> Entry:
        if len(self.hosts) >= MAX_HOSTS and name not in self.hosts:
            raise InputError(origin, f"more than {MAX_HOSTS:,} hosts")
        host = self.hosts.setdefault(name, Entry(name, origin))
        return _adopt(host, "all" if group == "ungrouped" else group)

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """Every group's hosts, those of its children included, in the order written."""
        members: dict[str, list[str]] = {name: [] for name in self.groups}
        for host in self.hosts:
            for group in self._groups_of(host):
                members[group.name].append(host)
        return members

    def layer(self, host: str) -> dict[str, Variable]:
        """The host's variables, each at the value with the highest precedence."""
        groups, entry = self._groups_of(host), self.hosts[host]
        layers = [g.inline for g in groups] + [g.stored for g in groups]
        return {
            name: variable
            for layer in (*layers, entry.inline, entry.stored)
            for name, variable in layer.items()
        }

    def builtins(self, host: str) -> dict[str, object]:
        return {
            "inventory_hostname": host,
            "inventory_hostname_short": host.split(".")[0],
            "inventory_dir": str(self._file.parent),
            "inventory_file": str(self._file),
            "group_names": sorted(g.name for g in self._groups_of(host) if g.name != "all"),
            "groups": self.members,
        }

    @cached_property
    def _file(self) -> Path:
        return self.path.absolute()

    def _groups_of(self, host: str) -> list[Entry]:
        """From the lowest precedence to the highest: by depth, then priority, then name."""
        parents = self.hosts[host].parents or ["ungrouped"]
        names = {name for parent in parents for name in self._lineage[parent][1]}
        return sorted(
            (self.groups[name] for name in names),
            key=lambda group: (self._lineage[group.name][0], _priority(group), group.name),
        )

    @cached_property
    def _lineage(self) -> dict[str, tuple[int, frozenset[str]]]:
        """Each group's depth, and itself with its ancestors."""
        graph = {name: group.parents or ["all"] for name, group in self.groups.items()}
        graph["all"] = []
        try:
            parents_first = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            loop = error.args[1]
            cause = f"groups contain each other: {' -> '.join(loop)}"
            raise InputError(self.groups[loop[0]].origin, cause) from None
        lineage: dict[str, tuple[int, frozenset[str]]] = {}
        for name in parents_first:
            above = [lineage[parent] for parent in graph[name]]
            depth = max((depth + 1 for depth, _ in above), default=0)
            lineage[name] = (depth, frozenset([name]).union(*(names for _, names in above)))
        return lineage


class HostVars(Mapping[str, Variables]):
    """Every host's variables, between `defaults` and `overrides`. Templates call it `hostvars`."""

    def __init__(self, inventory: Inventory, defaults: Layer, overrides: Layer) -> None:
        self._inventory = inventory
        self._defaults = defaults
        self._overrides = overrides
        self._built: dict[str, Variables] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._inventory.hosts)

    def __len__(self) -> int:
        return len(self._inventory.hosts)

    def __getitem__(self, host: str) -> Variables:
        if host not in self._built:
            layer = {**self._defaults, **self._inventory.layer(host), **self._overrides}
            builtins = {**self._inventory.builtins(host), "hostvars": self}
            self._built[host] = Variables(layer, builtins)
        return self._built[host]


def _adopt(entry: Entry, parent: str) -> Entry:
    if parent != "all" and parent not in entry.parents:
        entry.parents.append(parent)
    return entry


def _priority(group: Entry) -> int:
    variable = group.inline.get("ansible_group_priority")
    if variable is None:
        return 1
    try:
        return int(str(variable.value))
    except ValueError:
        raise InputError(variable.origin, "ansible_group_priority must be a number") from None
