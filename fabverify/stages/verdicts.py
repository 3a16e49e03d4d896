"""A stage's results, given once, after its last round."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fabverify.diagnosis.standing import Standing, standing_of
from fabverify.diagnosis.trials import Casebook, Trial
from fabverify.model.hostlist import fold
from fabverify.model.results import Finding, Result, result_of, skipped
from fabverify.stages.eligibility import NO_PARTNER, NOT_STARTED
from fabverify.stages.stage import Stage

_VICTIM = skipped("blocked", "its only partners were at fault")


@dataclass(frozen=True, slots=True)
class StageReport:
    results: tuple[Result, ...]
    measured: frozenset[str]
    failed: frozenset[str]
    unstartable: frozenset[str]


def stage_report(
    stage: Stage,
    hosts: Sequence[str],
    absent: Mapping[str, Finding],
    trials: Sequence[Trial],
    unwell: Container[str],
) -> StageReport:
    """`absent` says why a host was kept out: a skip, or an `error` that names what it lacks."""
    cases = Casebook(trials)
    standings = {host: standing_of(host, cases, unwell) for host in hosts if cases.of(host)}
    lacks = {host: why for host, why in absent.items() if why.status == "error"}
    lacks |= {host: s.trial.run for host, s in standings.items() if not s.trial.launched}
    measured = {h: s for h, s in standings.items() if h not in lacks and s.outcome != "victim"}
    results: list[Result] = []
    if lacks:
        evidence = next((standings[h].trial.evidence for h in lacks if h in standings), None)
        results.append(_cluster_wide(stage, "nccl.run", _one_error(lacks), (*lacks,), evidence))
    if stage.name == "all" and measured:
        results += _of_whole(stage, next(iter(measured.values())))
    for host in hosts:
        if host in measured:
            results += _of_host(stage, host, measured[host], cases)
        else:
            why = _VICTIM if host in standings else absent.get(host, NO_PARTNER)
            results += _of_absentee(stage, host, NOT_STARTED if host in lacks else why)
    # When the whole cluster fails, that is no reason to keep each of its nodes out of later stages.
    benched = ("guilty",) if stage.name == "all" else ("guilty", "undecided")
    failed = frozenset(host for host, s in measured.items() if s.outcome in benched)
    return StageReport(tuple(results), frozenset(measured), failed, frozenset(lacks))


def _per_host_checks(stage: Stage) -> tuple[str, ...]:
    """At full scale, correctness and bandwidth belong to the cluster and not to any one host."""
    everything = ("nccl.run", "nccl.transport", "nccl.bandwidth")
    return ("nccl.transport",) if stage.name == "all" else everything


def _of_absentee(stage: Stage, host: str, why: Finding) -> Iterator[Result]:
    for check in _per_host_checks(stage):
        yield result_of(why, check, stage.name, (host,), test=stage.test)


def _of_host(stage: Stage, host: str, standing: Standing, cases: Casebook) -> Iterator[Result]:
    trial = standing.trial
    findings = {
        "nccl.run": trial.run,
        "nccl.transport": trial.transport[host],
        "nccl.bandwidth": trial.bandwidth,
    }
    for check in _per_host_checks(stage):
        finding = findings[check]
        is_shared = check != "nccl.transport"
        if stage.name == "pair" and is_shared and finding.status != "skip":
            finding = replace(finding, message=finding.message + _company(host, standing, cases))
        result = result_of(
            finding, check, stage.name, (host,), test=stage.test, evidence=trial.evidence
        )
        is_open = is_shared and finding.status == "fail" and standing.outcome == "undecided"
        yield replace(result, undecided=is_open)


def _company(host: str, standing: Standing, cases: Casebook) -> str:
    partner = fold(other for other in standing.trial.hosts if other != host)
    if standing.outcome == "undecided":
        return f"; with {partner}, and either may be at fault"
    vouching = cases.partners(host) & cases.good
    if standing.outcome == "guilty" and len(vouching) > 1:
        return f"; fails with {fold(vouching)}, which pass with others"
    return f"; with {partner}"


def _of_whole(stage: Stage, standing: Standing) -> Iterator[Result]:
    trial = standing.trial
    for check, finding in (("nccl.run", trial.run), ("nccl.bandwidth", trial.bandwidth)):
        result = _cluster_wide(stage, check, finding, trial.hosts, trial.evidence)
        yield replace(result, undecided=finding.status == "fail")


def _cluster_wide(
    stage: Stage, check: str, finding: Finding, hosts: tuple[str, ...], evidence: str | None
) -> Result:
    return result_of(
        finding, check, stage.name, hosts, cluster_wide=True, test=stage.test, evidence=evidence
    )


def _one_error(lacks: Mapping[str, Finding]) -> Finding:
    """However many hosts a missing binary or key stops, it is one thing to fix."""
    by_remedy: dict[str | None, tuple[Finding, list[str]]] = {}
    for host, finding in lacks.items():
        by_remedy.setdefault(finding.remedy, (finding, []))[1].append(host)
    if len(by_remedy) == 1:
        return next(iter(lacks.values()))
    message = "; ".join(f"{fold(hosts)}: {first.message}" for first, hosts in by_remedy.values())
    return Finding("error", message, " ".join(filter(None, by_remedy)))
