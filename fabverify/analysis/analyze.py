"""Turns files into judged runs, one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from fabverify.analysis.joining import Named, joined
from fabverify.analysis.judging import judge
from fabverify.analysis.sources import runs_in, sources_of
from fabverify.checks.nccl_bandwidth import Bounds
from fabverify.hardware.description import Description
from fabverify.model.errors import InputError, Origin
from fabverify.model.results import Result
from fabverify.nccl.runs import NcclRun


@dataclass(frozen=True, slots=True)
class Judged:
    name: str
    run: NcclRun
    results: tuple[Result, ...]


def analyze(arguments: Sequence[str], told: Description, band: Bounds | None) -> Iterator[Judged]:
    is_empty = True
    for named in _runs(arguments):
        is_empty = False
        results = tuple(judge(named.name, named.run, told, band))
        yield Judged(named.name, named.run, results)
    if is_empty:
        raise InputError(Origin(arguments[0]), "no file in it holds NCCL output")


def _runs(arguments: Sequence[str]) -> Iterator[Named]:
    """A file of many runs is passed on as it is read. A file of one may belong with others."""
    singles = []
    for source in sources_of(arguments):
        runs = runs_in(source)
        beginning = list(islice(runs, 2))
        if len(beginning) == 2:
            for number, run in enumerate(chain(beginning, runs), 1):
                yield Named(f"{source.name}#{number}", run)
        elif beginning:
            singles.append(Named(source.name, beginning[0]))
        elif source.is_named:
            raise InputError(Origin(source.name), "holds no nccl-tests output and no NCCL log")
    yield from joined(singles)
