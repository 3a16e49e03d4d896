"""A run's bandwidths, each with a key that only a like test in a like placement shares."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256

from fabverify.model.benchmarks import Measurement
from fabverify.model.equipment import text_at
from fabverify.model.record import RunRecord
from fabverify.model.results import Result
from fabverify.model.units import format_size

_SETTING = re.compile(r"""\b(NCCL_(?!DEBUG)\w+)=([^\s'"]*)""")


@dataclass(frozen=True, slots=True)
class Sample:
    result: Result
    test: str  # all that makes two jobs alike, but for the size
    figures: Mapping[int, float]  # by size
    partner: str | None
    is_shared: bool  # it is a figure of a whole group

    @property
    def size(self) -> int:
        return max(self.figures)

    @property
    def value(self) -> float:
        return self.figures[self.size]

    @property
    def label(self) -> str:
        return f"{self.value:.4g} {self.result.unit} at {format_size(self.size)}"

    def key(self, size: int | None = None) -> str:
        subject = "*" if self.result.cluster_wide else self.result.hosts[0]
        return f"{self.test} {self.size if size is None else size} {subject} {self.result.item}"


def samples_of(record: RunRecord) -> Iterator[Sample]:
    """A failed test has its own finding, and must not lower the bar of the next."""
    jobs = {job.evidence: (job, _test(job, record)) for job in record.measurements if job.rows}
    for result in record.results:
        is_bandwidth = result.check == "nccl.bandwidth" and result.value
        is_sound = result.status != "fail" and not result.waived
        if is_bandwidth and is_sound and result.evidence in jobs:
            job, test = jobs[result.evidence]
            figures = {row.size: row.busbw for row in job.rows}
            is_shared = len(job.hosts) > 2 or result.cluster_wide
            others = (host for host in job.hosts if host != result.hosts[0])
            partner = None if is_shared else next(others, None)
            yield Sample(result, test, figures, partner, is_shared)


def _test(job: Measurement, record: RunRecord) -> str:
    shape = f"{job.stage}/{job.program}/{job.collective}/{job.algorithm or 'any'}/{job.ranks}"
    return f"{shape}/{_placement(job, record.leaves)}/{_digest(_own_settings(job, record))}"


def _placement(job: Measurement, leaves: Mapping[str, str]) -> str:
    """A group is like only itself. Pairs are alike if both, or neither, cross the spines."""
    if len(job.hosts) > 2:
        return _digest(set(job.hosts))
    is_apart = len({leaves[host] for host in job.hosts if host in leaves}) > 1
    return f"{len(job.hosts)}-apart" if is_apart else str(len(job.hosts))


def _own_settings(job: Measurement, record: RunRecord) -> set[str]:
    """The task's settings make it another test. The site's do not: what they cost must show."""
    facts = [record.facts.get(host) for host in job.hosts]
    return {
        f"{name}={value}"
        for name, value in set(_SETTING.findall(job.command))
        if not (job.item and name == "NCCL_IB_HCA")  # which follows from the rail
        and not any(text_at(each, "nccl_env", name, "value") == value for each in facts)
    }


def _digest(words: set[str]) -> str:
    return sha256(" ".join(sorted(words)).encode(errors="replace")).hexdigest()[:10]
