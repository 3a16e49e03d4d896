"""The sizes that a header of nccl-tests promises."""

import re
from dataclasses import dataclass

_HEADER = re.compile(r"minBytes (\d{1,19}) maxBytes (\d{1,19}) step: (\d{1,19})\((factor|bytes)\)")
REDUCED = re.compile(r"Reducing maxBytes to (\d{1,19}) ")


@dataclass(frozen=True, slots=True)
class Sweep:
    first: int
    limit: int
    step: int
    multiplies: bool

    @property
    def last_size(self) -> int:
        size = min(self.first, self.limit)
        if not self.multiplies:
            return self.limit - (self.limit - size) % self.step if self.step else size
        while size < size * self.step <= self.limit:
            size *= self.step
        return size


def sweep_of(header: str) -> Sweep | None:
    match = _HEADER.search(header)
    if not match:
        return None
    return Sweep(int(match[1]), int(match[2]), int(match[3]), multiplies=match[4] == "factor")
