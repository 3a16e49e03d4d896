"""Chooses the next round: a set of tests on disjoint nodes, to be started together."""

from collections.abc import Iterator, Sequence

from fabverify.diagnosis.trials import Casebook, Group, Trial
from fabverify.model.benchmarks import Scope

MAX_ROUNDS = 8
# With four nodes, two of them bad, the two good ones may only meet at the third try.
_BLIND_PARTNERS = 3


def next_round(scope: Scope, hosts: Sequence[str], trials: Sequence[Trial]) -> list[Group]:
    """`hosts` are those free to take part. An empty round ends the stage."""
    cases = Casebook(trials)
    if scope == "node":
        return [(host,) for host in hosts if _needs_run(cases.of(host))]
    if scope == "all":
        return [tuple(hosts)] if len(hosts) > 1 and _needs_run(cases.trials) else []
    if len(hosts) == 2 and len(cases.trials) == 1 and cases.trials[0].hosts == tuple(hosts):
        return [tuple(hosts)] if _needs_run(cases.trials) else []  # there is no other partner
    return list(_PairRound(hosts, cases).pairs())


def _needs_run(earlier: Sequence[Trial]) -> bool:
    """One slow sample may be noise, so it is taken again. A crash is not."""
    return not earlier or (len(earlier) == 1 and earlier[0].is_correct and not earlier[0].is_sound)


class _PairRound:
    def __init__(self, hosts: Sequence[str], cases: Casebook) -> None:
        self._cases = cases
        self._free = dict.fromkeys(hosts)
        self._good = dict.fromkeys(host for host in hosts if host in cases.good)

    def pairs(self) -> Iterator[Group]:
        cases = self._cases
        yield from self._repeats()
        untested = [host for host in self._free if not cases.of(host)]
        for pair in zip(untested[::2], untested[1::2], strict=False):
            yield self._take(*pair)
        suspects = dict.fromkeys(
            host for host in self._free if host not in cases.good and not cases.is_convicted(host)
        )
        # Those that have had the fewest chances go first.
        for host in sorted(suspects, key=lambda host: len(cases.of(host))):
            if host in self._free and (partner := self._partner(host, suspects)):
                yield self._take(partner, host)

    def _repeats(self) -> Iterator[Group]:
        """A pair of good hosts that failed runs once more, to tell noise from a bad path."""
        for trial in self._cases.trials:
            is_free = all(host in self._free for host in trial.hosts)
            is_first = len(self._cases.of_group(trial.hosts)) == 1
            if is_free and is_first and self._cases.is_unexplained(trial):
                yield self._take(*trial.hosts)

    def _partner(self, host: str, suspects: dict[str, None]) -> str | None:
        tried = self._cases.partners(host) | {host}
        if self._cases.good:
            candidates = iter(self._good)
        elif len(tried) <= _BLIND_PARTNERS:
            # A host never tested takes any partner, rather than go without a result.
            is_new = not self._cases.of(host)
            candidates = (other for other in self._free if is_new or other in suspects)
        else:
            return None
        return next((other for other in candidates if other not in tried), None)

    def _take(self, *hosts: str) -> Group:
        for host in hosts:
            del self._free[host]
            self._good.pop(host, None)
        return hosts
