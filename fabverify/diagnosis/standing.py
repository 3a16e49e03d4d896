"""After a stage's last round: which trial speaks for each host, and whether it is to blame."""

from collections.abc import Container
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


def standing_of(host: str, cases: Casebook, unwell: Container[str] = ()) -> Standing:
    """`host` must have had a trial. The `unwell` failed a node check that can spoil a pair."""
    trials = cases.of(host)
    if host in cases.good:
        return _of_good_host(host, trials, cases)

    def is_at_fault(other: str) -> bool:
        return cases.is_convicted(other) or other in unwell

    def weight(trial: Trial) -> tuple[bool, ...]:
        has_fit_partners = not any(is_at_fault(other) for other in trial.hosts if other != host)
        return trial.fell_back(host), trial.launched, has_fit_partners

    telling = max(reversed(trials), key=weight)
    if len(telling.hosts) == 1 or cases.is_convicted(host):
        return Standing("guilty", telling)
    is_pair = len(telling.hosts) == 2
    if is_pair and host not in unwell and all(map(is_at_fault, cases.partners(host))):
        return Standing("victim", telling)
    return Standing("undecided", telling)


def _of_good_host(host: str, trials: list[Trial], cases: Casebook) -> Standing:
    passed = next(trial for trial in trials if trial.is_sound)
    for failed in filter(cases.is_unexplained, trials):
        if not failed.launched and host != failed.hosts[0]:
            continue  # others could log in to it, so the fault is the launching node's
        repeat = cases.of_group(failed.hosts)[-1]
        # Only slowness can be noise. A crash or a fallback counts even if it does not recur.
        if not (failed.is_correct and repeat.is_sound):
            return Standing("undecided", failed)
        slow = f"{repeat.bandwidth.message}; a first try gave {failed.bandwidth.value:g}"
        remedy = "Probably noise. If it recurs, look for other traffic or a flapping link."
        warning = replace(repeat.bandwidth, status="warn", message=slow, remedy=remedy)
        passed = replace(repeat, bandwidth=warning)
    return Standing("cleared", passed)
