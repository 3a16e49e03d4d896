"""Runs groups of hosts whole. One that fails is halved until the fault is cornered, and then runs
again without it.

A fault may show only in a large job. So when both halves pass, each is made up to the size that
failed with hosts that are known to be good. If both still pass, it is the boundary that is named.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fabverify.diagnosis.layout import Layout
from fabverify.diagnosis.samples import as_noise
from fabverify.diagnosis.trials import Group, Lineup, Ruling, Trial
from fabverify.diagnosis.uplinks import uplinks_of
from fabverify.model.hostlist import fold
from fabverify.model.text import counted

# When not even a quarter of the hosts pass together, the cause is shared.
_HALVINGS_WITHOUT_A_PASS = 2


@dataclass(frozen=True, slots=True)
class GroupSearch:
    groups: Mapping[str, Group]  # disjoint
    layout: Layout = field(default_factory=Layout)

    def next_round(self, free: Sequence[str], trials: Sequence[Trial]) -> list[Lineup]:
        return [lineup for inquiry in self._inquiries(free, trials) for lineup in inquiry.lineups()]

    def rulings(self, free: Sequence[str], trials: Sequence[Trial]) -> list[Ruling]:
        return [ruling for inquiry in self._inquiries(free, trials) for ruling in inquiry.rulings]

    def _inquiries(self, free: Sequence[str], trials: Sequence[Trial]) -> Iterator["_Inquiry"]:
        name_of = {host: name for name, hosts in self.groups.items() for host in hosts}
        of_group: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            of_group[name_of[trial.hosts[0]]].append(trial)
        available = set(free)
        for name, hosts in self.groups.items():
            members = tuple(host for host in hosts if host in available)
            yield _Inquiry(name, members, of_group[name], self.layout)


@dataclass(frozen=True, slots=True)
class _Wanted:
    suspects: Group
    size: int  # if more than their number, good hosts make up the rest
    proven_in: int = 0  # and must have passed in a job larger than this


class _Inquiry:
    """Retraces the search of one group, as far as its trials go."""

    def __init__(self, name: str, members: Group, trials: Sequence[Trial], layout: Layout) -> None:
        self.rulings: list[Ruling] = []
        self._name = name
        self._members = members
        self._layout = layout
        self._trials = trials
        self._wanted: list[_Wanted] = []
        self._boundaries: list[str] = []
        self._by_lineup: defaultdict[tuple[Group, bool], list[Trial]] = defaultdict(list)
        self._passed_in: dict[str, int] = {}  # the size of each host's largest sound job
        for trial in trials:
            about = trial.lineup.about
            self._by_lineup[about or trial.hosts, bool(about)].append(trial)
            for host in trial.hosts if trial.is_sound else ():
                self._passed_in[host] = max(self._passed_in.get(host, 0), len(trial.hosts))
        self._trace(members)

    def lineups(self) -> Iterator[Lineup]:
        taken = {host for wanted in self._wanted for host in wanted.suspects}
        for wanted in self._wanted:
            suspects, lacking = wanted.suspects, wanted.size - len(wanted.suspects)
            if not lacking:
                yield Lineup(suspects)
            elif spares := [h for h in self._spares(wanted.proven_in) if h not in taken][:lacking]:
                taken.update(spares)
                yield Lineup((*spares, *suspects), about=suspects)

    def _spares(self, proven_in: int) -> Iterator[str]:
        return (host for host in self._members if self._passed_in.get(host, 0) > proven_in)

    def _trace(self, members: Group) -> None:
        """Sets culprits aside until the rest pass, or nothing more can be told."""
        whole = None
        while len(members) > 1:
            if not (tries := self._by_lineup.get((members, False))):
                self._wanted.append(_Wanted(members, len(members)))
                break
            whole, self._boundaries = tries[0], []
            if whole.is_sound or not whole.launched:
                self.rulings.append(Ruling("cleared", members, whole, group=self._name))
                return
            known = len(self.rulings)
            if fallen_back := whole.fallen_back:
                self.rulings += [Ruling("guilty", (host,), whole) for host in fallen_back]
            else:
                self._narrow(members, whole, depth=0)
            culprits = {host for ruling in self.rulings[known:] for host in ruling.hosts}
            if self._wanted or not culprits:
                self.rulings.append(self._inconclusive(members, tries))
                return
            members = tuple(host for host in members if host not in culprits)
        # The time ran out or a host was lost. A failure that was seen before that still stands.
        if self._trials and not whole and not (first := self._trials[0]).is_sound:
            self.rulings.append(Ruling("undecided", first.hosts, first, group=self._name))

    def _inconclusive(self, members: Group, tries: Sequence[Trial]) -> Ruling:
        failed, repeat = tries[0], tries[-1]
        if self._boundaries and not self._wanted and len(tries) == 1:
            self._wanted.append(_Wanted(members, len(members)))  # it may have been chance
        if repeat.is_sound and failed.is_slow:
            return Ruling("cleared", members, as_noise(failed, repeat), group=self._name)
        if repeat.is_sound:
            return Ruling("undecided", members, failed, "it did not recur", self._name)
        if self._boundaries:
            link = " and ".join(self._boundaries)
            return Ruling("undecided", members, failed, "each side passes alone", self._name, link)
        note = "so do its parts" if len(self._trials) > len(tries) else ""
        return Ruling("undecided", members, failed, note, self._name)

    def _narrow(self, suspects: Group, failure: Trial, depth: int) -> None:
        if depth >= _HALVINGS_WITHOUT_A_PASS and not self._passed_in:
            return
        halves = _halves(suspects, self._layout)
        if min(map(len, halves)) < 2:
            self._narrow_at_size(suspects, failure, proven_in=1)
        elif (failed := self._failing(halves, size=None)) is None:
            return
        elif failed:
            for half, trial in failed:
                self._narrow(half, trial, depth + 1)
        elif not self._narrow_at_size(suspects, failure, proven_in=max(map(len, halves))):
            self._boundaries.append(_between(halves))

    def _narrow_at_size(self, suspects: Group, failure: Trial, proven_in: int) -> bool:
        """Returns whether there were good hosts to try it with."""
        if set(suspects).issuperset(self._spares(proven_in)):
            return False
        size = len(failure.hosts)
        while len(suspects) > 1:
            halves = _halves(suspects, self._layout)
            if (failed := self._failing(halves, size, proven_in)) is None:
                return True
            if not failed:
                self._boundaries.append(_between(halves))
                return True
            if len(failed) == 2:
                self._blame_what_they_share(suspects, failure)
                return True
            ((suspects, failure),) = failed
        note = f"in a job of {counted(len(failure.hosts), 'node')}, the others of which pass"
        self.rulings.append(Ruling("guilty", suspects, failure, note))
        return True

    def _blame_what_they_share(self, suspects: Group, failure: Trial) -> None:
        group = self._layout.group_of(suspects[0])
        if group and self._layout.grouped(self._members)[group] == suspects:
            note = "its hosts pass together, and fail with any others"
            self.rulings.append(Ruling("guilty", suspects, failure, note, group, uplinks_of(group)))

    def _failing(
        self, halves: Sequence[Group], size: int | None, proven_in: int = 0
    ) -> list[tuple[Group, Trial]] | None:
        """None while either half has yet to run."""
        tries = {half: self._by_lineup.get((half, size is not None)) for half in halves}
        untried = [half for half in halves if not tries[half]]
        self._wanted += [_Wanted(half, size or len(half), proven_in) for half in untried]
        failed = [(half, found[0]) for half, found in tries.items() if found]
        return None if untried else [(half, t) for half, t in failed if not t.is_sound]


def _halves(hosts: Group, layout: Layout) -> tuple[Group, Group]:
    """Cut between groups where there are several, so that a boundary means something."""
    groups = list(map(layout.group_of, hosts))
    cuts = [index for index in range(1, len(hosts)) if groups[index - 1] != groups[index]]
    cut = min(cuts, key=lambda index: abs(2 * index - len(hosts)), default=len(hosts) // 2)
    return hosts[:cut], hosts[cut:]


def _between(halves: Sequence[Group]) -> str:
    return f"the path between {' and '.join(map(fold, halves))}"
