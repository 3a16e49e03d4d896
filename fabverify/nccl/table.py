"""The rows of an nccl-tests table, in every layout since 2.0."""

import math
import re
from dataclasses import dataclass

from fabverify.model.benchmarks import Placement, Row

ROW_START = re.compile(r"\s*\d{1,18}\s+\d{1,18}\s+[a-z]\w*(?:\s|$)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True, slots=True)
class Layout:
    """The defaults serve a table whose heading was cut off."""

    group_width: int = 4
    has_root: bool | None = None
    counts_wrong: bool = True  # older tables show the largest deviation, and non-zero is normal

    @classmethod
    def from_heading(cls, line: str) -> "Layout":
        names = line.split()
        return cls(8 if "i_min" in names else 4, "root" in names, "#wrong" in names)


def parse_row(line: str, layout: Layout) -> Row | None:
    """None for a row that stops before its first bandwidth figure."""
    size, _, _, *cells = line.split()
    if len(cells) >= 2 and _DATE.fullmatch(cells[-2]):
        del cells[-2:]
    # redop may be blank even where the heading lists it.
    if cells and cells[0].isalpha():
        del cells[0]
    if len(cells) % layout.group_width == 1 if layout.has_root is None else layout.has_root:
        del cells[:1]
    starts = range(0, min(len(cells), 2 * layout.group_width), layout.group_width)
    groups = [_placement(cells[start : start + 4], layout) for start in starts]
    placements = tuple(filter(None, groups))
    return Row(int(size), placements) if groups and groups[0] else None


def _placement(cells: list[str], layout: Layout) -> Placement | None:
    try:
        time_us, algbw, busbw, check = cells
        is_count = layout.counts_wrong and check != "N/A" and not re.search(r"e-|^0e", check)
        placement = Placement(
            float(time_us), float(algbw), float(busbw), float(check) if is_count else None
        )
    except ValueError:
        return None
    return placement if math.isfinite(placement.busbw) else None
