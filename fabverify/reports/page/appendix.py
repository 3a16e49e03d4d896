"""What the run found and used: hardware and versions, commands, and thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fabverify.model.benchmarks import Measurement
from fabverify.model.comparison import HISTORY
from fabverify.model.equipment import details_of
from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.reports.wording import limits, quantity

_MAX_VARIANTS = 6

_Limit = tuple[float | None, float | None, str | None, str]


@dataclass(frozen=True, slots=True)
class Threshold:
    check: str
    where: str
    wanted: str
    source: str
    seen: str
    count: int


def equipment(record: RunRecord) -> dict[str, list[tuple[str, int, str]]]:
    """For each thing, its values, the commonest first, with how many nodes have it and which."""
    found: defaultdict[str, defaultdict[str, dict[str, None]]]
    found = defaultdict(lambda: defaultdict(dict))
    for host, facts in record.facts.items():
        details = [detail for detail in details_of(facts) if detail.kind != "serial"]
        counts = Counter((d.name, d.value, d.kind == "model" and bool(d.item)) for d in details)
        for (name, value, is_counted), count in counts.items():
            found[name][f"{count} x {value}" if is_counted else value][host] = None
    table = {}
    for name in sorted(found, key=lambda name: name not in ("GPU", "NIC", "CPU")):
        ranked = sorted(found[name].items(), key=lambda each: -len(each[1]))
        rest = {host: None for _, hosts in ranked[_MAX_VARIANTS:] for host in hosts}
        variants = ranked[:_MAX_VARIANTS] + [("others", rest)] * bool(rest)
        table[name] = [(value, len(hosts), fold(hosts)) for value, hosts in variants]
    return table


def commands(record: RunRecord) -> list[tuple[Measurement, int]]:
    """The first job of each test, and how many it had."""
    counts = Counter((job.stage, job.test) for job in record.measurements)
    firsts = {(job.stage, job.test): job for job in reversed(record.measurements)}
    return [(firsts[test], count) for test, count in counts.items()]


def thresholds(record: RunRecord) -> Iterator[Threshold]:
    checks: defaultdict[tuple[str, str], defaultdict[_Limit, list[float]]]
    checks = defaultdict(lambda: defaultdict(list))
    for r in record.results:
        if r.value is not None and (r.low, r.high) != (None, None) and r.stage != HISTORY:
            where = f"{r.stage}: {r.test}" if r.test else r.stage
            checks[r.check, where][r.low, r.high, r.unit, r.expected_from or ""].append(r.value)
    for (check, where), variants in checks.items():
        ranked = sorted(variants.items(), key=lambda each: -len(each[1]))
        for (low, high, unit, source), values in ranked[:_MAX_VARIANTS]:
            ends = dict.fromkeys(quantity(end(values), unit) for end in (min, max))
            wanted = limits(low, high, unit)
            yield Threshold(
                check, where, wanted, source or "built in", " to ".join(ends), len(values)
            )
