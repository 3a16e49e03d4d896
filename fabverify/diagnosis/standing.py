"""After a stage's last round: which trial speaks for each host, and whether it is to blame."""

from dataclasses import dataclass, replace
from typing import Literal

from fabverify.diagnosis.trials import Casebook, Trial

Outcome = Literal[
    "cleared",
    "guilty",
    "undecided",  # it failed, and the fault may be another's
    "victim",  # its only partners were guilty, so it has not really been measured
]


@dataclass(frozen=True, slots=True)
class Standing:
    outcome: Outcome
    trial: Trial


def standing_of(host: str, cases: Casebook) -> Standing:
    """`host` must have had a trial."""
    trials = cases.of(host)
    if host in cases.good:
        return _of_good_host(trials, cases)
    # A trial that ran says more than one that could not be started.
    telling = max(reversed(trials), key=lambda trial: (trial.fell_back(host), trial.launched))
    if len(telling.hosts) == 1 or cases.is_convicted(host):
        return Standing("guilty", telling)
    if len(telling.hosts) == 2 and all(map(cases.is_convicted, cases.partners(host))):
        return Standing("victim", telling)
    return Standing("undecided", telling)


def _of_good_host(trials: list[Trial], cases: Casebook) -> Standing:
    passed = next(trial for trial in trials if trial.is_sound)
    for failed in filter(cases.is_unexplained, trials):
        repeat = cases.of_group(failed.hosts)[-1]
        # Only slowness can be noise. A crash or a fallback counts even if it does not recur.
        if not (failed.is_correct and repeat.is_sound):
            return Standing("undecided", failed)
        slow = f"{repeat.bandwidth.message}; a first try gave {failed.bandwidth.value:g}"
        remedy = "Probably noise. If it recurs, look for other traffic or a flapping link."
        warning = replace(repeat.bandwidth, status="warn", message=slow, remedy=remedy)
        passed = replace(repeat, bandwidth=warning)
    return Standing("cleared", passed)
