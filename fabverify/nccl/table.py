"""The table of nccl-tests and rccl-tests, in every layout since 2.0."""

import math
import re
from dataclasses import dataclass

from fabverify.model.benchmarks import Placement, Row
from fabverify.nccl.collectives import RowShape
from fabverify.nccl.lines import MAX_LINE

MAX_ROWS = 20_000

_TYPE = r"u?int\d\d?|half|float\d*|double|bfloat\d+|(?:f|fp|bf)8\w*"
_ROW_START = re.compile(rf"(?<![\w.])\d{{1,18}}[ \t]+\d{{1,18}}[ \t]+(?:{_TYPE})(?=\s|$)")
_FRAGMENT = re.compile(r"[-+\d.:eNA/*\s]*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DEVIATION = re.compile(r"e-|^0e")


@dataclass(frozen=True, slots=True)
class _Layout:
    """The defaults serve a table whose heading was cut off."""

    group_width: int = 4
    groups: int = 2
    has_root: bool | None = None
    has_redop: bool | None = None
    counts_wrong: bool = True  # older tables show the largest deviation, and non-zero is normal


class Table:
    """Puts rows together from their pieces."""

    def __init__(self) -> None:
        self.shape: RowShape | None = None  # of the largest row
        self.stopped_at: int | None = None
        self._layout = _Layout()
        self._rows: list[Row] = []
        self._extremes: dict[str, Row] = {}
        self._open = ""
        self._prefix = re.compile("")

    def __bool__(self) -> bool:
        return bool(self._open or self._rows)

    @property
    def is_in_row(self) -> bool:
        return bool(self._open)

    def add_heading(self, line: str) -> None:
        self.close_row()
        names = line.split()
        self._layout = _Layout(
            group_width=8 if "i_min" in names else 4,
            groups=names.count("busbw"),
            has_root="root" in names,
            has_redop="redop" in names,
            counts_wrong="error" not in names,
        )

    def add(self, text: str, *, ends_line: bool) -> bool:
        """Returns whether `text` was part of the table."""
        if start := _ROW_START.search(text):
            self.close_row()
            # Whatever a launcher put before this piece, it will put before the others.
            words = min(len(text[: start.start()].split()), 20)
            self._prefix = re.compile(r"\s*\S+" * words)
            self._open = text[start.start() :]
        elif self._open and _FRAGMENT.fullmatch(piece := self._without_prefix(text)):
            self._open = (self._open + piece)[:MAX_LINE]
        else:
            return False
        if ends_line:
            # A warning begins with a newline of its own, so an unfinished row may yet go on.
            self._open += " "
            if len(_parse(self._open, self._layout)[0].placements) == self._layout.groups:
                self.close_row()
        return True

    def close_row(self) -> None:
        if not self._open:
            return
        row, shape = _parse(self._open, self._layout)
        self._open = ""
        self.stopped_at = row.size if len(row.placements) < self._layout.groups else None
        if row.placements:
            self._keep(row)
            if self.shape is None or row.size >= self.shape.size:
                self.shape = shape

    def rows(self) -> tuple[Row, ...]:
        self.close_row()
        return (*self._rows, *dict.fromkeys(self._extremes.values()))

    def _without_prefix(self, text: str) -> str:
        prefix = self._prefix.match(text)
        return text[prefix.end() :] if prefix else text

    def _keep(self, row: Row) -> None:
        """An endless sweep keeps only the later rows that could change a verdict."""
        if len(self._rows) < MAX_ROWS:
            self._rows.append(row)
            return
        kept = self._extremes
        kept["fastest"] = max(kept.get("fastest", row), row, key=lambda r: r.busbw)
        kept["slowest"] = max(kept.get("slowest", row), row, key=lambda r: (r.size, -r.busbw))
        if any(placement.wrong for placement in row.placements):
            kept.setdefault("wrong", row)


def starts_row(text: str) -> bool:
    return _ROW_START.search(text) is not None


def _parse(line: str, layout: _Layout) -> tuple[Row, RowShape]:
    size, count, data_type, *cells = line.split()
    if len(cells) >= 2 and _DATE.fullmatch(cells[-2]):
        del cells[-2:]
    # redop may be blank even where the heading lists it.
    redop = cells.pop(0) if cells and cells[0].isalpha() else None
    has_root = layout.has_root
    if has_root is None:
        has_root = cells[:1] == ["-1"] or len(cells) % layout.group_width == 1
    root = cells.pop(0) if cells and has_root else None
    starts = range(0, layout.groups * layout.group_width, layout.group_width)
    groups = [cells[start : start + 4] for start in starts]
    placements = tuple(filter(None, (_placement(group, layout) for group in groups)))
    shape = RowShape(
        size=int(size),
        count=int(count),
        data_type=data_type,
        redop=redop,
        root=root,
        lists_redop=layout.has_redop,
        checked=tuple(group[3] != "N/A" for group in groups if len(group) == 4),
        bus_factor=placements[0].busbw / placements[0].algbw
        if placements and placements[0].algbw
        else 0,
    )
    return Row(int(size), placements), shape


def _placement(cells: list[str], layout: _Layout) -> Placement | None:
    try:
        time_us, algbw, busbw, check = (cell.rstrip("*") for cell in cells)
        is_count = layout.counts_wrong and check != "N/A" and not _DEVIATION.search(check)
        figures = float(time_us), float(algbw), float(busbw)
        wrong = float(check) if is_count else None
    except ValueError:
        return None
    return Placement(*figures, wrong) if math.isfinite(sum(figures) + (wrong or 0)) else None
