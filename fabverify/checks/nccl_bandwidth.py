"""nccl.bandwidth: is the bus bandwidth at the large sizes within the expected range?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fabverify.model.benchmarks import Row
from fabverify.model.results import ExpectedFrom, Finding
from fabverify.model.units import MIB, format_size

# Below this, time is mostly latency, and a slow link hides in it.
SMALLEST_JUDGED = 256 * MIB


@dataclass(frozen=True, slots=True)
class Bounds:
    low: float
    high: float | None
    source: ExpectedFrom


def judge_bandwidth(
    rows: Sequence[Row], bounds_at: Callable[[int], Bounds | None], *, on_network: bool
) -> Finding:
    """Judges the largest size. The printed average depends on the sweep, so it is never used."""
    row = max(rows, key=lambda row: (row.size, -row.busbw))
    said = f"{row.busbw:g} GB/s at {format_size(row.size)}"
    measured = Finding("error", said, value=row.busbw, unit="GB/s")
    bounds = bounds_at(row.size)
    if bounds is None:
        remedy = "Set fabverify_platform, or give a range under nccl.bandwidth in fabverify_checks."
        return replace(measured, message=f"{said}, not judged: no range is known", remedy=remedy)
    if bounds.source == "model" and row.size < SMALLEST_JUDGED:
        remedy = "Raise max_size to 1GiB or more, or give an explicit range."
        return replace(measured, message=f"{said}, not judged: too small a sweep", remedy=remedy)
    measured = replace(measured, low=bounds.low, high=bounds.high, expected_from=bounds.source)
    if row.busbw < bounds.low:
        remedy = "Check `nvidia-smi nvlink -s`, clock throttling and Fabric Manager."
        if on_network:
            remedy = "Check each NIC's PCIe width, link rate and error counters, and ACS."
        message = f"low bandwidth: {said}, expected at least {bounds.low:g}"
        return replace(measured, status="fail", message=message, remedy=remedy)
    if bounds.high is not None and row.busbw > bounds.high:
        remedy = "Check that the test crossed the links it should, and that the range is right."
        message = f"{said}, expected at most {bounds.high:g}"
        return replace(measured, status="fail", message=message, remedy=remedy)
    return replace(measured, status="pass", message=f"{said}, expected at least {bounds.low:g}")
