"""Reads each system's configuration as lines of words that begin with the sections they are in.

In that form the indented text of EOS, the braces of Junos, NVUE's YAML and SONiC's JSON are alike.
"""

import json
import re
from collections.abc import Iterator

import yaml

from fabverify.switches.config import Line
from fabverify.switches.ranges import unfolded

_MAX_DEPTH = 50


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
