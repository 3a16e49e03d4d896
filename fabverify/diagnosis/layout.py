"""Where the nodes stand in the fabric, as far as that is known."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

UNGROUPED = "ungrouped"  # where some hosts have a group, that of the others


@dataclass(frozen=True, slots=True)
class Layout:
    """Traffic within a group crosses no uplink. Hosts of no known group count as one."""

    groups: Mapping[str, str] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)  # of hardware
    is_confined: bool = False  # no test may leave its group

    def group_of(self, host: str) -> str:
        return self.groups.get(host, "")

    def kind_of(self, host: str) -> str:
        return self.kinds.get(host, "")

    def crosses(self, hosts: Iterable[str]) -> bool:
        return len(set(map(self.group_of, hosts))) > 1

    def may_cross(self, hosts: Collection[str]) -> bool:
        """Also where it is not known whether they share a leaf."""
        return self.crosses(hosts) or any(self.group_of(host) in ("", UNGROUPED) for host in hosts)

    def grouped(self, hosts: Iterable[str]) -> dict[str, tuple[str, ...]]:
        members: defaultdict[str, list[str]] = defaultdict(list)
        for host in hosts:
            members[self.group_of(host)].append(host)
        return {group: tuple(names) for group, names in members.items()}
