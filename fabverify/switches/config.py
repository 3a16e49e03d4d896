"""A running configuration, as lines of words that each begin with the sections they are in.

In that form the indented text of EOS, the braces of Junos, NVUE's YAML and SONiC's JSON are alike.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

import yaml

Line = tuple[str, ...]

ANY_WORDS = "..."

_MAX_WORDS = 300  # in a line; what follows is kept as one word
_MAX_DEPTH = 50
_MAX_RANGE = 4096
_NUMBER_LIST = re.compile(r"\d{1,10}(?:[,-]\d{1,10})*")
_RANGE = re.compile(r"([a-z][a-z0-9]*?)?(\d+)(?:-(\d+))?(?:([sp])(\d+)(?:-(\d+))?)?")


@dataclass(frozen=True, slots=True, eq=False)
class Config:
    """A tree of words. Each branch is a Config too: what follows the words that lead to it."""

    branches: dict[str, "Config"] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Iterable[Line]) -> "Config":
        root = cls()
        for line in lines:
            node = root
            rest = [" ".join(line[_MAX_WORDS:])] if line[_MAX_WORDS:] else []
            for word in (*line[:_MAX_WORDS], *rest):
                node = node.branches.get(word) or node.branches.setdefault(word, cls())
        return root

    def __bool__(self) -> bool:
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
    if not re.search(r"[*?[|]|^\d+$", wanted):
        return {n.under(wanted): (*way, wanted) for n, way in found.items() if n.under(wanted)}
    return {
        branch: (*way, word)
        for node, way in found.items()
        for word, branch in node.branches.items()
        if word == wanted
        or any(fnmatchcase(word, one) or _lists(word, one) for one in wanted.split("|"))
    }


def _lists(word: str, number: str) -> bool:
    if word.isdecimal() or not number.isdecimal() or not _NUMBER_LIST.fullmatch(word):
        return False
    spans = (part.split("-") for part in word.split(","))
    return any(int(span[0]) <= int(number) <= int(span[-1]) for span in spans)


def _descendants(found: dict[Config, Line]) -> dict[Config, Line]:
    reached, waiting = dict(found), list(found)
    for node in waiting:
        for word, branch in node.branches.items():
            if branch not in reached:
                reached[branch] = (*reached[node], word)
                waiting.append(branch)
    return reached


def indented(text: str) -> Iterator[Line]:
    """EOS and NX-OS."""
    sections: list[tuple[int, Line]] = []
    for line in text.splitlines():
        words = tuple(line.split())
        if words and not words[0].startswith("!"):
            depth = len(line) - len(line.lstrip())
            while sections and sections[-1][0] >= depth:
                sections.pop()
            sections.append((depth, (*sections[-1][1], *words) if sections else words))
            _refuse_depth(len(sections))
            yield sections[-1][1]


def flat(text: str) -> Iterator[Line]:
    """MLNX-OS, whose indentation means nothing."""
    lines = (tuple(line.split()) for line in text.splitlines())
    return (words for words in lines if words and not words[0].startswith("#"))


def braced(text: str) -> Iterator[Line]:
    """Junos. A list in brackets gives a line for each member, as `display set` does."""
    return (line for line in _statements(text) if "inactive:" not in line)


def _statements(text: str) -> Iterator[Line]:
    sections: list[Line] = [()]
    pending: list[str] = []
    for token in re.findall(r'(?s)"(?:[^"\\]|\\.)*"|/\*.*?\*/|#[^\n]*|[{};]|[^\s{};]+', text):
        if token == "{":
            sections.append((*sections[-1], *pending))
            _refuse_depth(len(sections))
        elif token == "}" and len(sections) > 1:
            sections.pop()
        elif token == ";" and "[" in pending:
            start = pending.index("[")
            yield from ((*sections[-1], *pending[:start], one) for one in pending[start + 1 : -1])
        elif token == ";":
            yield (*sections[-1], *pending)
        elif not token.startswith(("#", "/*")):
            pending += [token] * (token != "protect:")
            continue
        pending = []
    if len(sections) > 1:
        raise ValueError("it ends in the middle of a section")


def nvue_yaml(text: str) -> Iterator[Line]:
    """Cumulus Linux and NVOS. A range such as swp1-32 gives lines for each of its ports."""
    depth = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            _refuse_depth(depth)
            if isinstance(event, yaml.AliasEvent):
                raise ValueError("it has YAML aliases, which NVUE does not write")
        parts = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError:  # its message would quote the line
        raise ValueError("it is not valid YAML") from None
    for part in parts if isinstance(parts, list) else ():
        for line in _nested(part.get("set", {}) if isinstance(part, dict) else {}, ()):
            if line[:1] == ("interface",) and len(line) > 1:
                yield from ((line[0], port, *line[2:]) for port in unfolded(line[1]))
            else:
                yield line


def sonic_json(text: str) -> Iterator[Line]:
    """SONiC's CONFIG_DB. A key such as Ethernet0|3 is two words."""
    try:
        tables = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    return _nested(tables, ())


def _nested(value: object, above: Line) -> Iterator[Line]:
    _refuse_depth(len(above) // 4)
    if isinstance(value, dict) and value:
        for key, part in value.items():
            yield from _nested(part, (*above, *re.findall(r"[^|\s]+", str(key))))
    elif isinstance(value, list) and value:
        for part in value:
            yield from _nested(part, above)
    else:
        text = "" if value in ({}, [], None) else str(value)
        yield from ((*above, *line.split()) for line in text.splitlines() or [""])


def _refuse_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"its sections are nested more than {_MAX_DEPTH} deep")


def unfolded(folded: str) -> list[str]:
    """The members of swp1-3,7, of swp1-2s0-1 or of 0,3-4."""
    names, prefix = [], ""
    for part in folded.split(","):
        if not (match := _RANGE.fullmatch(part)):
            names.append(part)
            continue
        prefix = match[1] or prefix
        tails = [match[4] + n for n in _span(match[5], match[6])] if match[4] else [""]
        names += ["".join(each) for each in product([prefix], _span(match[2], match[3]), tails)]
    return names


def _span(first: str, last: str | None) -> list[str]:
    if not last:
        return [first]
    if int(last) - int(first) > _MAX_RANGE:
        raise ValueError(f"the range {first}-{last} is too long")
    return [str(number) for number in range(int(first), int(last) + 1)]


def numbers(words: Iterable[str]) -> frozenset[int]:
    return frozenset(int(n) for word in words for n in unfolded(word) if n.isdecimal())
