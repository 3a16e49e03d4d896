"""A running configuration as a tree of words, and the search for lines in it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fabverify.switches.ranges import list_has

Line = tuple[str, ...]

ANY_WORDS = "..."
MAX_LINES = 500_000  # with its port ranges unfolded

_MAX_WORDS = 300  # in a line; what follows is kept as one word


@dataclass(frozen=True, slots=True, eq=False)
class Config:
    """A tree of words. Each branch is a Config too: what follows the words that lead to it."""

    branches: dict[str, "Config"] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Iterable[Line]) -> "Config":
        root = cls()
        for count, line in enumerate(lines, 1):
            if count > MAX_LINES:
                raise ValueError(f"it has more than {MAX_LINES:,} lines")
            node = root
            rest = [" ".join(line[_MAX_WORDS:])] if line[_MAX_WORDS:] else []
            for word in (*line[:_MAX_WORDS], *rest):
                node = node.branches.get(word) or node.branches.setdefault(word, cls())
        return root

    def __bool__(self) -> bool:
        """A line that ends here is true, though nothing follows it. Only a miss is false."""
        return self is not _NOTHING

    def __iter__(self) -> Iterator[str]:
        return iter(self.branches)

    def under(self, *words: str) -> "Config":
        """False, and empty, if no line begins with these words."""
        node = self
        for word in words:
            node = node.branches.get(word, _NOTHING)
        return node

    def value(self, *words: str) -> str | None:
        return next(iter(self.under(*words)), None)

    def lines(self) -> Iterator[Line]:
        for word, branch in self.branches.items():
            if branch.branches:
                yield from ((word, *rest) for rest in branch.lines())
            else:
                yield (word,)

    def matching(self, pattern: Sequence[str]) -> dict["Config", Line]:
        """The branches that the pattern leads to, each with the words on the way there.

        A word of it is a glob, or several joined by `|`. `...` is any number of words. A number
        also matches a list that has it, such as 3,24-31.
        """
        found: dict[Config, Line] = {self: ()}
        for wanted in pattern:
            found = _descendants(found) if wanted == ANY_WORDS else _next_words(found, wanted)
        return found


_NOTHING = Config()


def _next_words(found: dict[Config, Line], wanted: str) -> dict[Config, Line]:
    is_literal = not re.search(r"[*?[|]|^\d+$", wanted)
    if is_literal:  # so it can be looked up, with no walk over every branch
        return {n.under(wanted): (*way, wanted) for n, way in found.items() if n.under(wanted)}
    return {
        branch: (*way, word)
        for node, way in found.items()
        for word, branch in node.branches.items()
        if word == wanted
        or any(fnmatchcase(word, one) or list_has(word, one) for one in wanted.split("|"))
    }


def _descendants(found: dict[Config, Line]) -> dict[Config, Line]:
    reached, waiting = dict(found), list(found)
    for node in waiting:
        for word, branch in node.branches.items():
            if branch not in reached:
                reached[branch] = (*reached[node], word)
                waiting.append(branch)
    return reached
