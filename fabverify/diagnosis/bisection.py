"""Runs groups of hosts whole. One that fails is halved until the fault is cornered, and then runs
again without it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from fabverify.diagnosis.halving import Halving
from fabverify.diagnosis.layout import Layout
from fabverify.diagnosis.samples import as_noise
from fabverify.diagnosis.trials import Group, Lineup, Ruling, Trial

_HAS_LEFT = "it then became busy or was lost, before the cause was found"


@dataclass(frozen=True, slots=True)
class GroupSearch:
    groups: Mapping[str, Group]  # disjoint
    layout: Layout = field(default_factory=Layout)

    def next_round(self, free: Sequence[str], trials: Sequence[Trial]) -> list[Lineup]:
        available, lineups = set(free), []
        for name, attempts in self._attempts(trials).items():
            members = tuple(host for host in self.groups[name] if host in available)
            lineups += _next_lineups(members, attempts)
        return lineups

    def rulings(self, free: Sequence[str], trials: Sequence[Trial]) -> list[Ruling]:
        attempts = self._attempts(trials)
        return [ruling for name in attempts for ruling in _rulings(name, attempts[name])]

    def _attempts(self, trials: Sequence[Trial]) -> dict[str, list["_Attempt"]]:
        name_of = {host: name for name, hosts in self.groups.items() for host in hosts}
        of_group: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            of_group[name_of[trial.hosts[0]]].append(trial)
        return {name: list(_split(of_group[name], self.layout)) for name in self.groups}


class _Attempt:
    """A job on all that was left of a group, and the search that followed if it failed."""

    def __init__(self, trials: Sequence[Trial], earlier: Sequence[Trial], layout: Layout) -> None:
        self.whole, *later = trials
        self._repeat = next((trial for trial in later if trial.lineup.is_whole), None)
        self._parts = [trial for trial in later if not trial.lineup.is_whole]
        self.has_failed = self.whole.launched and not self.whole.is_sound
        self.culprits = [Ruling("guilty", (host,), self.whole) for host in self.whole.fallen_back]
        self.halving = None
        if self.has_failed and not self.culprits:
            self.halving = Halving(self.whole, self._parts, earlier, layout)
            self.culprits = self.halving.culprits

    @property
    def is_finished(self) -> bool:
        return not self.halving or self.halving.is_finished

    @property
    def may_be_chance(self) -> bool:
        """Its parts have all passed, and the whole has not yet been run a second time."""
        return bool(self.halving and self.halving.boundaries and not self._repeat)

    def ruling(self, name: str) -> Ruling:
        """On its hosts together, for when no culprit accounts for the result."""
        whole, hosts, repeat = self.whole, self.whole.hosts, self._repeat
        if not self.has_failed:
            return Ruling("cleared", hosts, whole, group=name)
        if repeat and repeat.is_sound and whole.is_slow:
            return Ruling("cleared", hosts, as_noise(whole, repeat), group=name)
        if repeat and repeat.is_sound:
            return Ruling("undecided", hosts, whole, "it did not recur", name)
        if self.halving and self.halving.boundaries:
            link = " and ".join(self.halving.boundaries)
            return Ruling("undecided", hosts, whole, "each side passes alone", name, link)
        do_parts_fail = any(trial.launched and not trial.is_sound for trial in self._parts)
        return Ruling("undecided", hosts, whole, "so do its parts" if do_parts_fail else "", name)


def _split(trials: Sequence[Trial], layout: Layout) -> Iterator[_Attempt]:
    """A new attempt begins whenever the whole group runs with another set of hosts."""
    starts: dict[Group, int] = {}
    for index, trial in enumerate(trials):
        if trial.lineup.is_whole:
            starts.setdefault(trial.hosts, index)
    for start, end in pairwise([*starts.values(), len(trials)]):
        yield _Attempt(trials[start:end], trials[:start], layout)


def _next_lineups(free: Group, attempts: Sequence[_Attempt]) -> list[Lineup]:
    if last := attempts[-1] if attempts else None:
        if last.halving and (lineups := list(last.halving.lineups(set(free)))):
            return lineups
        if last.is_finished and not last.culprits and not last.may_be_chance:
            return []
    set_aside = {host for each in attempts for ruling in each.culprits for host in ruling.hosts}
    rest = tuple(host for host in free if host not in set_aside)
    is_stuck = last and rest == last.whole.hosts and not last.may_be_chance
    return [Lineup(rest, is_whole=True)] if len(rest) > 1 and not is_stuck else []


def _rulings(name: str, attempts: Sequence[_Attempt]) -> Iterator[Ruling]:
    for attempt, following in zip_longest(attempts, attempts[1:]):
        yield from attempt.culprits
        if not following and not (attempt.culprits and attempt.is_finished):
            yield attempt.ruling(name)
        elif following and not attempt.culprits:
            # The job did fail, even if it passes without the hosts that have left.
            stayed = set(following.whole.hosts)
            left = (host for host in attempt.whole.hosts if host not in stayed)
            yield from (Ruling("undecided", (host,), attempt.whole, _HAS_LEFT) for host in left)
