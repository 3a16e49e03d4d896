"""A playbook as written. Templates in it are filled in later, host by host."""

from collections.abc import Set
from dataclasses import dataclass

from fabverify.documents.variables import Layer, Variable


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    module: str
    arguments: Variable
    conditions: tuple[Variable, ...]
    tags: frozenset[str]
    become: bool = False
    # Only for `apply`
    loop: Variable | None = None
    notify: tuple[str, ...] = ()
    note: Variable | None = None

    def is_chosen(self, wanted: Set[str], unwanted: Set[str]) -> bool:
        """By --tags and --skip-tags, with Ansible's special tags."""
        names = set(self.tags)
        if "never" not in self.tags:
            names |= {"all", "tagged" if self.tags else "untagged"}
        if "always" in self.tags:
            return not (names - {"all"}) & unwanted
        return bool(names & (wanted or {"all"})) and not names & unwanted


@dataclass(frozen=True, slots=True)
class Play:
    name: str
    hosts: Variable
    variables: Layer
    tasks: tuple[Task, ...]
    # Only for `apply`
    handlers: tuple[Task, ...] = ()
    serial: Variable | None = None
