"""The shape of one thing that should be true of a node."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Change:
    summary: str  # what will be done, with no host in it: equal changes are folded
    command: str
    diff: str = ""
    deadline: float = 120
    is_lasting: bool = True  # false for what would be done again on every run, such as a restart
    disturbs_jobs: bool = False
    stdin: str | None = None  # for what must stay out of the arguments, which sudo logs


class Operation(Protocol):
    """Its shell text runs after `confined`'s preamble, and must start every path with "$ROOT"."""

    @property
    def inspection(self) -> str:
        """Prints how things stand, and changes nothing."""

    def change(self, printed: str) -> Change | None:
        """None if all is as it should be. Raises ValueError if no change could make it so."""


def printed_values(printed: str) -> dict[str, str]:
    """The NAME=VALUE lines of an inspection. Other lines are sudo's or a program's chatter."""
    pairs = (line.partition("=") for line in printed.split("\n"))
    return {name: value for name, equals, value in pairs if equals}
