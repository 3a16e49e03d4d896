"""Tells the collective from a row, since nccl-tests before 2.16.7 never names it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RowShape:
    size: int
    count: int
    data_type: str
    redop: str | None
    root: str | None
    lists_redop: bool | None  # whether the heading has that column
    checked: tuple[bool, ...]  # out of place, in place
    bus_factor: float


def collective_of(row: RowShape) -> str | None:
    """None where two collectives print alike."""
    reduces = row.redop not in (None, "none")
    is_rooted = row.root not in (None, "-1")
    # alltoall and sendrecv never check their in-place result.
    is_point_to_point = row.checked == (True, False)
    if not row.count or not row.bus_factor:
        return None
    if row.size > row.count * _bytes_each(row.data_type):  # the count is for each rank
        if is_rooted:
            return None
        if is_point_to_point or reduces:
            return "alltoall" if is_point_to_point else "reduce_scatter"
        return "all_gather" if all(row.checked) or row.lists_redop is False else None
    if is_rooted:
        return "reduce" if reduces else "broadcast"
    if is_point_to_point:
        return "sendrecv"
    is_old_reduction = row.root is None and row.lists_redop
    is_all_reduce = row.bus_factor > 1.2 or all(row.checked) or is_old_reduction
    return "all_reduce" if reduces and is_all_reduce else None


def _bytes_each(data_type: str) -> int:
    bits = re.search(r"\d{1,2}", data_type)
    return int(bits[0]) // 8 if bits else {"half": 2, "double": 8}.get(data_type, 4)
