"""`serial`: how many nodes are changed at a time."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat


def batch_sizes(serial: object, hosts: int) -> list[int]:
    """From a count, a percentage of `hosts`, or a list of those. Raises ValueError."""
    entries = serial if isinstance(serial, list) else str(serial).split(",")
    sizes = []
    for entry in entries or [""]:
        if not (match := re.fullmatch(r"(\d{1,6}) *(%?)", str(entry).strip())):
            raise ValueError(f"serial: {entry!r} is not a count or a share, such as 8 or 25%")
        # As in Ansible, 0 is all of them, and a share is rounded down but never to nothing.
        number = int(match[1])
        sizes.append(max(1, hosts * number // 100) if match[2] else number or hosts)
    return sizes


def batches(hosts: Sequence[str], sizes: Sequence[int]) -> Iterator[Sequence[str]]:
    """The last size repeats."""
    start = 0
    for size in chain(sizes, repeat(sizes[-1])):
        if start >= len(hosts):
            return
        yield hosts[start : start + size]
        start += size
