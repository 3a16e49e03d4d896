"""Turns files into judged runs, one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from fabverify.analysis.joining import Named, joined
from fabverify.analysis.judging import judge
from fabverify.analysis.sources import Source, runs_in, sources_of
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
    """`told` is the hardware as the options describe it, and `band` the user's own range."""
    for named in _runs(arguments):
        yield Judged(named.name, named.run, tuple(judge(named.name, named.run, told, band)))


def _runs(arguments: Sequence[str]) -> Iterator[Named]:
    """A file of many runs is passed on as it is read. A file of one may belong with others."""
    sources = {argument: sources_of(argument) for argument in arguments}
    singles = []
    has_runs: dict[str, bool] = {}  # of each file that has been read
    for argument, files in sources.items():
        for source in files:
            if source.identity in has_runs:
                continue
            runs = runs_in(source)
            beginning = list(islice(runs, 2))
            has_runs[source.identity] = bool(beginning)
            if len(beginning) == 2:
                for number, run in enumerate(chain(beginning, runs), 1):
                    yield Named(f"{source.name}#{number}", run)
            elif beginning:
                singles.append(Named(source.name, beginning[0]))
        # The healthy runs of one argument must not cover for another that shows nothing.
        if not any(has_runs[source.identity] for source in files):
            raise _nothing_in(argument, files)
    yield from joined(singles)


def _nothing_in(argument: str, files: Sequence[Source]) -> InputError:
    if files and files[0].is_named:
        return InputError(Origin(files[0].name), "holds no nccl-tests output and no NCCL log")
    return InputError(Origin(argument), "no file in it holds NCCL output")
