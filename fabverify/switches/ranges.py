"""Lists and ranges as switches write them, such as 3,24-31 and swp1-32."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

_MAX_MEMBERS = 4096  # as many as there are VLANs
_NUMBER = re.compile(r"\d{1,10}")
_NUMBER_LIST = re.compile(r"\d{1,10}(?:[,-]\d{1,10})*")
_SPAN = r"\d{1,10}(?:-\d{1,10})?"
# In swp1-2s0-1, each of two ports is broken out into two.
_RANGE = re.compile(
    rf"(?P<prefix>[a-z][a-z0-9]*?)?(?P<ports>{_SPAN})(?:(?P<letter>[sp])(?P<breakouts>{_SPAN}))?"
)


def unfolded(folded: str) -> list[str]:
    """The members of swp1-3,7, of swp1-2s0-1 or of 0,3-4."""
    names = list(islice(_members(folded), _MAX_MEMBERS + 1))
    if len(names) > _MAX_MEMBERS:
        raise ValueError(f"a range has more than {_MAX_MEMBERS} members")
    return names


def _members(folded: str) -> Iterator[str]:
    prefix = ""
    for part in folded.split(","):
        if not (match := _RANGE.fullmatch(part)):
            yield part
            continue
        prefix = match["prefix"] or prefix
        for port in _span(match["ports"]):
            if match["letter"]:
                yield from (prefix + port + match["letter"] + n for n in _span(match["breakouts"]))
            else:
                yield prefix + port


def _span(written: str) -> Iterable[str]:
    first, _, last = written.partition("-")
    if not last or int(last) < int(first):  # a bond may be named rack12-1
        return [written]
    return map(str, range(int(first), int(last) + 1))


def numbers(words: Iterable[str]) -> frozenset[int]:
    return frozenset(int(n) for word in words for n in unfolded(word) if _NUMBER.fullmatch(n))


def list_has(word: str, number: str) -> bool:
    """Whether `word` is a list such as 10,24-31, and `number` is in it."""
    if word.isdecimal() or not _NUMBER.fullmatch(number) or not _NUMBER_LIST.fullmatch(word):
        return False
    spans = (part.split("-") for part in word.split(","))
    return any(int(span[0]) <= int(number) <= int(span[-1]) for span in spans)
