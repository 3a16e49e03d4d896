"""history.bandwidth: has a node, or the cluster, lost bandwidth while still above its floor?"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from fabverify.history.past import DAY, Limits, Past, Point
from fabverify.history.samples import Sample, samples_of
from fabverify.model.comparison import HISTORY
from fabverify.model.record import RunRecord, seconds_of
from fabverify.model.results import Finding, Result, Status, result_of

_CHECK = "history.bandwidth"
_FEWEST_POINTS = 3
_RECENT_POINTS, _MOST_POINTS = 8, 20
_SIGMAS = 3
_OWN = "Look at what changed then, and at temperatures, clocks and error counters."
_COMMON = "Look for what the nodes share: a driver, firmware, NCCL settings, the switches, cooling."

# The hosts, or their NICs, that have slid alone or with more than one partner
_Guilty = Container[tuple[str, str | None]]


@dataclass(frozen=True, slots=True)
class _Trend:
    sample: Sample
    reference: float
    source: str
    allowed: float  # the share that may be lost
    last: Point | None

    @property
    def loss(self) -> float:
        return 1 - self.sample.value / self.reference

    @property
    def is_low(self) -> bool:
        return self.loss > self.allowed

    @property
    def is_sliding(self) -> bool:
        """One slow sample is noise."""
        was_low = self.last is not None and 1 - self.last.value / self.reference > self.allowed
        return self.is_low and was_low


def slides(record: RunRecord, past: Past, limits: Limits) -> Iterator[Result]:
    pinned = past.pinned
    # Pinning a run accepts its figures, so what came before it no longer counts.
    start = max(record.time - limits.keep_days * DAY, seconds_of(pinned) if pinned else 0)
    tests: defaultdict[tuple[str, str | None], list[_Trend]] = defaultdict(list)
    for sample in samples_of(record):
        trail = [p for p in past.trails.get(sample.key(), ()) if start <= p.time <= record.time]
        if trend := _trend(sample, trail, past.pinned_figures.get(sample.key()), pinned, limits):
            # So that a figure on the line is not new one night and fixed the next
            if _result(sample, Finding("warn", "")).id in past.findings:
                trend = replace(trend, allowed=trend.allowed / 2)
            tests[sample.result.stage, sample.result.test].append(trend)
    guilty = {
        (trend.sample.result.hosts[0], trend.sample.result.item)
        for trends in tests.values()
        for trend in trends
        if trend.is_sliding and not trend.sample.is_shared and not _has_one_partner(trend)
    }
    for trends in tests.values():
        yield from _judge(trends, guilty)


def remember_figures(record: RunRecord, past: Past, limits: Limits) -> None:
    start = record.time - limits.keep_days * DAY
    for sample in samples_of(record):
        trail = [point for point in past.trails.get(sample.key(), ()) if point.time >= start]
        trail.append(Point(record.time, sample.value, sample.partner))
        past.trails[sample.key()] = _thinned(sorted(trail, key=lambda point: point.time))


def pin_figures(record: RunRecord, past: Past) -> None:
    """At each large size, since a nightly sweep stops short of an acceptance run's."""
    past.pinned_figures.clear()
    for sample in samples_of(record):
        figures = sample.figures
        # A sweep in steps of four leaves out every other size, which gets its lower neighbour's.
        between = {2 * s: min(figures[s], figures[4 * s]) for s in figures if 4 * s in figures}
        for size, value in {**between, **figures}.items():
            if size * 16 >= sample.size:
                past.pinned_figures[sample.key(size)] = value


def _thinned(trail: list[Point]) -> list[Point]:
    """Old points go where they are densest, so that a few still span all the time that is kept."""
    if len(trail) > _MOST_POINTS:
        older = range(1, len(trail) - _RECENT_POINTS)
        del trail[min(older, key=lambda index: trail[index + 1].time - trail[index - 1].time)]
    return trail


def _trend(
    sample: Sample, trail: Sequence[Point], fixed: float | None, pinned: str | None, limits: Limits
) -> _Trend | None:
    # The last point is there to confirm a loss, and so is no part of the reference.
    values = [point.value for point in trail[:-1]]
    references = [(fixed, f"the run pinned on {pinned[:10]}")] if fixed and pinned else []
    if len(values) >= _FEWEST_POINTS:
        # The upper quartile does not follow a decline, as the mean would, nor a lucky night.
        usual = sorted(values)[(3 * len(values) - 1) // 4]
        references.append((usual, "its own past"))
    if not references or not (best := max(references))[0]:
        return None
    # Steps between runs measure the noise without the trend; their median is about one sigma.
    steps = [abs(later - earlier) for earlier, later in pairwise(values)]
    allowed = max(limits.drop, _SIGMAS * median(steps) / best[0] if len(steps) > 1 else 0)
    return _Trend(sample, *best, allowed, trail[-1] if trail else None)


def _judge(trends: Sequence[_Trend], guilty: _Guilty) -> Iterator[Result]:
    """The trends of one test. What most of its nodes have lost is one finding."""
    own = [trend for trend in trends if not trend.sample.result.cluster_wide]
    hosts = tuple(dict.fromkeys(trend.sample.result.hosts[0] for trend in own))
    sliding = [trend for trend in own if trend.is_sliding and not _is_victim(trend.sample, guilty)]
    common = None
    if len(hosts) > 2:
        finding = Finding("pass", "most nodes keep their bandwidth")
        if 2 * len(sliding) > len(own):
            typical = sorted(sliding, key=lambda trend: trend.loss)[len(sliding) // 2]
            common, finding = typical.loss, _finding(typical, "warn", _COMMON)
            finding = replace(finding, message=f"most nodes have slid, as in {finding.message}")
        whole = replace(_result(own[0].sample, finding), hosts=hosts, item=None, cluster_wide=True)
        yield replace(whole, undecided=common is not None)
    for trend in trends:
        sample = trend.sample
        if not trend.is_low:
            yield _result(sample, _finding(trend, "pass"))
        elif not trend.is_sliding:
            yield _undecided(sample, f"{sample.label} is low for the first time, and may be noise")
        elif common is not None and trend.loss - common <= trend.allowed:
            yield _undecided(sample, "it has slid with most of the cluster")
        else:
            yield _slide(trend, guilty)


def _has_one_partner(trend: _Trend) -> bool:
    partner = trend.sample.partner
    return partner is not None and trend.last is not None and trend.last.partner == partner


def _is_guilty(host: str | None, sample: Sample, guilty: _Guilty) -> bool:
    return (host, None) in guilty or (host, sample.result.item) in guilty


def _is_victim(sample: Sample, guilty: _Guilty) -> bool:
    own = _is_guilty(sample.result.hosts[0], sample, guilty)
    return not own and _is_guilty(sample.partner, sample, guilty)


def _slide(trend: _Trend, guilty: _Guilty) -> Result:
    sample = trend.sample
    if sample.is_shared:
        return replace(_result(sample, _finding(trend, "warn", _COMMON)), undecided=True)
    finding = _finding(trend, "warn", _OWN)
    if _is_guilty(sample.result.hosts[0], sample, guilty):
        return _result(sample, finding)
    if _is_victim(sample, guilty):
        return _undecided(sample, "its partner has slid")
    doubt = f"{finding.message}; with {sample.partner} both times, and either may be at fault"
    return replace(_result(sample, replace(finding, message=doubt)), undecided=True)


def _undecided(sample: Sample, why: str) -> Result:
    """Neither a pass, which would close an open finding, nor a finding."""
    return _result(sample, Finding("skip", why, skip_reason="not-applicable"))


def _finding(trend: _Trend, status: Status, remedy: str | None = None) -> Finding:
    side = "below" if trend.loss > 0 else "above"
    return Finding(
        status,
        f"{trend.sample.label}, {abs(trend.loss):.1%} {side} the {trend.reference:.4g} "
        f"of {trend.source}",
        remedy,
        value=trend.sample.value,
        low=round(trend.reference * (1 - trend.allowed), 1),
        unit=trend.sample.result.unit,
    )


def _result(sample: Sample, finding: Finding) -> Result:
    source = sample.result
    return result_of(
        replace(finding, item=source.item),
        _CHECK,
        HISTORY,
        source.hosts,
        cluster_wide=source.cluster_wide,
        test=f"{source.stage}-{source.test}",
        evidence=source.evidence,
    )
