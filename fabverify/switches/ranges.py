"""Lists and ranges as switches write them, such as 3,24-31 and swp1-32."""

import re
from collections.abc import Iterable
from itertools import product

_MAX_RANGE = 4096
_NUMBER_LIST = re.compile(r"\d{1,10}(?:[,-]\d{1,10})*")
_RANGE = re.compile(r"([a-z][a-z0-9]*?)?(\d+)(?:-(\d+))?(?:([sp])(\d+)(?:-(\d+))?)?")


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


def list_has(word: str, number: str) -> bool:
    """Whether `word` is a list such as 10,24-31, and `number` is in it."""
    if word.isdecimal() or not number.isdecimal() or not _NUMBER_LIST.fullmatch(word):
        return False
    spans = (part.split("-") for part in word.split(","))
    return any(int(span[0]) <= int(number) <= int(span[-1]) for span in spans)
