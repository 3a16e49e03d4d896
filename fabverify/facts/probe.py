"""The shape of a probe, and of a fact that could not be read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from fabverify.inventory.settings import Settings
from fabverify.model.text import excerpt
from fabverify.remote.script import Reply

Fact = TypeVar("Fact")

# Prints "path<TAB>first line" for each file that exists, with no process started for any.
SHOW = r"""show() {
  for file; do
    [ -e "$file" ] || continue
    line=; IFS= read -r line <"$file"
    printf '%s\t%s\n' "$file" "$line"
  done 2>/dev/null
}
"""


@dataclass(frozen=True, slots=True)
class Unknown:
    """Stands in for a fact whose probe failed, so that it is never taken for "nothing wrong"."""

    unknown: str
    remedy: str = "The evidence has the probe's whole output."


class MissingEvidenceError(Exception):
    def __init__(self, fact: Unknown) -> None:
        super().__init__(fact.unknown)
        self.fact = fact


@dataclass(frozen=True)
class Probe(Generic[Fact]):
    """`command` is shell text. It must start every path with "$ROOT", which is set for it."""

    name: str
    reads: str
    command: Callable[[Settings], str]
    parse: Callable[[Reply], Fact]
    deadline: float = 20


def need(fact: Fact | Unknown) -> Fact:
    """The fact itself. If it is unknown, the check that asked becomes an `error`."""
    if isinstance(fact, Unknown):
        raise MissingEvidenceError(fact)
    return fact


def known(fact: Fact | Unknown) -> Fact | None:
    return None if isinstance(fact, Unknown) else fact


def succeeded(reply: Reply) -> str:
    if reply.status != 0:
        raise ValueError(excerpt(reply.output.strip()[-200:]) or f"exit status {reply.status}")
    return reply.output


def tagged_lines(reply: Reply) -> Iterator[tuple[str, str]]:
    """The "tag<TAB>value" lines of a probe that succeeded. Other lines are a prologue's chatter."""
    for line in succeeded(reply).split("\n"):
        tag, tab, value = line.partition("\t")
        if tab:
            yield tag, value
