"""One judged benchmark job, and what a set of them shows about each host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fabverify.model.results import Finding

Group = tuple[str, ...]

# One failure could be the partner's. Two, with partners that pass elsewhere, cannot.
PARTNERS_TO_CONFIRM = 2


@dataclass(frozen=True, slots=True)
class Trial:
    hosts: Group
    run: Finding
    transport: Mapping[str, Finding]
    bandwidth: Finding
    evidence: str

    @property
    def launched(self) -> bool:
        return self.run.status != "error"

    @property
    def is_correct(self) -> bool:
        return self.run.status in ("pass", "warn") and not any(map(self.fell_back, self.hosts))

    @property
    def is_sound(self) -> bool:
        """Nothing was seen to be wrong, though something may have gone unjudged."""
        return self.is_correct and self.bandwidth.status != "fail"

    def fell_back(self, host: str) -> bool:
        """By its own log: to TCP from RDMA, or to host memory from NVLink."""
        return self.transport[host].status == "fail"


class Casebook:
    """The trials of one stage so far, indexed by host."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self.trials = tuple(trials)
        self.good = {host for trial in self.trials if trial.is_sound for host in trial.hosts}
        self._by_host: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            for host in trial.hosts:
                self._by_host[host].append(trial)

    def of(self, host: str) -> list[Trial]:
        return self._by_host.get(host, [])

    def of_group(self, group: Group) -> list[Trial]:
        return [trial for trial in self.of(group[0]) if trial.hosts == group]

    def partners(self, host: str) -> set[str]:
        return {other for trial in self.of(host) for other in trial.hosts} - {host}

    def is_convicted(self, host: str) -> bool:
        """By its own log, or by failing with enough partners that are known to be good."""
        if host in self.good:
            return False
        if any(trial.fell_back(host) for trial in self.of(host)):
            return True
        return bool(self.good) and len(self.partners(host) & self.good) >= PARTNERS_TO_CONFIRM

    def is_unexplained(self, trial: Trial) -> bool:
        """It failed, although each of its hosts has passed another."""
        return not trial.is_sound and self.good.issuperset(trial.hosts)
