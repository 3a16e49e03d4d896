"""Corners what made one job fail.

A fault may show only in a large job. So when both halves pass, each is padded to the size that
failed with hosts that have passed. If both still pass, it is the boundary that is named.
"""

from collections.abc import Iterator, Sequence, Set
from itertools import islice

from fabverify.diagnosis.layout import Layout
from fabverify.diagnosis.trials import Group, Lineup, Ruling, Trial
from fabverify.diagnosis.uplinks import uplinks_of
from fabverify.model.hostlist import fold
from fabverify.model.text import counted

# When not even a quarter of the hosts pass together, the cause is shared.
_HALVINGS_WITHOUT_A_PASS = 2
_FEWEST_TO_HALVE = 4  # one host alone uses no network


class Halving:
    """Retraces the search as far as its trials go. `earlier` are those from before the failure."""

    def __init__(
        self, failure: Trial, trials: Sequence[Trial], earlier: Sequence[Trial], layout: Layout
    ) -> None:
        self.culprits: list[Ruling] = []
        self.boundaries: list[str] = []
        self._layout = layout
        self._groups = layout.grouped(failure.hosts)
        self._wanted: dict[Group, int | None] = {}  # each with the size to pad it to
        self._alone = {t.hosts: t for t in (*earlier, *trials) if not t.lineup.about}
        self._padded = {t.lineup.about: t for t in trials if t.lineup.about}
        self._passed_in: dict[str, int] = {}  # the size of each host's largest sound job
        self._open_groups: set[str] = set()  # whose uplinks have carried a sound job
        for trial in (each for each in (*earlier, *trials) if each.is_sound):
            for host in trial.hosts:
                self._passed_in[host] = max(self._passed_in.get(host, 0), len(trial.hosts))
            if layout.crosses(trial.hosts):
                self._open_groups.update(map(layout.group_of, trial.hosts))
        sound = (hosts for hosts, trial in self._alone.items() if trial.is_sound)
        self._largest_pass = max(map(len, sound), default=0)
        self._narrow(failure, depth=0)

    @property
    def is_finished(self) -> bool:
        return not self._wanted

    def lineups(self, free: Set[str]) -> Iterator[Lineup]:
        """The next round. It is empty if the hosts that the search needs have gone."""
        taken = {host for suspects in self._wanted for host in suspects}
        if not taken <= free:
            return
        for suspects, size in self._wanted.items():
            if not size:
                yield Lineup(suspects)
                continue
            idle = (h for h in self._spares(suspects, size) if h in free and h not in taken)
            spares = tuple(islice(idle, size - len(suspects)))
            if len(spares) + len(suspects) == size:  # else it waits, since a smaller job might pass
                taken.update(spares)
                yield Lineup((*spares, *suspects), about=suspects)

    def _spares(self, suspects: Group, size: int) -> Iterator[str]:
        """They have passed at this size. Those that bring in no doubtful uplink come first."""
        own = self._layout.group_of(suspects[0])
        groups = sorted(self._groups, key=lambda name: (name != own, name not in self._open_groups))
        hosts = (host for name in groups for host in self._groups[name])
        return (host for host in hosts if self._passed_in.get(host, 0) >= size)

    def _narrow(self, failure: Trial, depth: int) -> None:
        if depth >= _HALVINGS_WITHOUT_A_PASS and not self._largest_pass:
            return
        suspects = failure.hosts
        halves = self._halves(failure.hosts)
        # Beyond the largest job that has passed, it may be that every job fails.
        size = min(len(suspects), self._largest_pass)
        if len(suspects) < _FEWEST_TO_HALVE:
            if size:
                self._narrow_padded(suspects, failure, size)
        elif failed := self._failures([half for half in halves if len(half) > 1], size=None):
            for trial in failed:
                self._narrow(trial, depth + 1)
        elif failed is not None and size > max(map(len, halves)):
            self._narrow_padded(suspects, failure, size)
        elif failed is not None:
            self.boundaries.append(_between(halves))

    def _narrow_padded(self, suspects: Group, failure: Trial, size: int) -> None:
        if len(suspects) == 1:
            self._rule_on_host(suspects[0], failure)
            return
        halves = self._halves(suspects)
        if (failed := self._failures(halves, size)) is None:
            return
        if not failed:
            self.boundaries.append(_between(halves))
        elif len(failed) == 1 or not self._may_be_uplinks(suspects, failure, size):
            for trial in failed:
                self._narrow_padded(trial.lineup.about, trial, size)

    def _may_be_uplinks(self, suspects: Group, failure: Trial, size: int) -> bool:
        """Both halves have failed. In a whole group, the quarters tell its uplinks from two hosts.

        Broken uplinks fail every quarter, and narrow ones may carry every quarter.
        """
        group = self._layout.group_of(suspects[0])
        if self._groups[group] != suspects or not self._layout.crosses(failure.hosts):
            return False
        quarters = [part for half in self._halves(suspects) for part in self._halves(half) if part]
        if (failed := self._failures(quarters, size)) is None:
            return True
        if failed and (len(failed) < len(quarters) or group in self._open_groups):
            return False
        if self._has_open_uplinks(failure, but_for=group):
            note = "its hosts pass together, and fail with any others"
            ruling = Ruling("guilty", suspects, failure, note, group, uplinks_of(group))
            self.culprits.append(ruling)
        return True

    def _rule_on_host(self, host: str, failure: Trial) -> None:
        group = self._layout.group_of(host)
        if not self._has_open_uplinks(failure, but_for=group):
            return  # a spare's may be the cause
        note = f"in a job of {counted(len(failure.hosts), 'node')}, the others of which pass"
        if group in self._open_groups or not self._layout.crosses(failure.hosts):
            self.culprits.append(Ruling("guilty", (host,), failure, note))
        else:
            note += f"; it may be {uplinks_of(group)}"
            self.culprits.append(Ruling("undecided", (host,), failure, note))

    def _has_open_uplinks(self, trial: Trial, but_for: str) -> bool:
        return set(map(self._layout.group_of, trial.hosts)) - {but_for} <= self._open_groups

    def _failures(self, parts: Sequence[Group], size: int | None) -> list[Trial] | None:
        """The trials of the parts that failed. Parts that have yet to run are noted as wanted.

        None while there is such a part, or if one could not be started.
        """
        known = self._padded if size else self._alone
        self._wanted |= {part: size for part in parts if part not in known}
        if not all(part in known and known[part].launched for part in parts):
            return None
        return [known[part] for part in parts if not known[part].is_sound]

    def _halves(self, hosts: Group) -> tuple[Group, Group]:
        """Cut between groups where there are several, so that a boundary means something."""
        groups = list(map(self._layout.group_of, hosts))
        cuts = [index for index in range(1, len(hosts)) if groups[index - 1] != groups[index]]
        cut = min(cuts, key=lambda index: abs(2 * index - len(hosts)), default=len(hosts) // 2)
        return hosts[:cut], hosts[cut:]


def _between(halves: Sequence[Group]) -> str:
    return f"the path between {' and '.join(map(fold, halves))}"
