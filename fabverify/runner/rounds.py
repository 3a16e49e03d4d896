"""Runs one benchmark stage, round by round."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fabverify.diagnosis.planner import MAX_ROUNDS, next_round
from fabverify.diagnosis.trials import Group, Trial
from fabverify.facts.gpu import GPUS
from fabverify.facts.limits import split_rank_limits
from fabverify.facts.node import collection_script
from fabverify.model.results import Finding
from fabverify.runner.fleet import Errand, Fleet
from fabverify.runner.launching import Launcher
from fabverify.runner.ledger import Ledger
from fabverify.runner.plan import PlannedTask
from fabverify.runner.survey import Surveyed
from fabverify.stages.eligibility import (
    changed_since_survey,
    may_be_ours,
    nameless,
    namesakes,
    not_applicable,
    short_of_gpus,
    unfit,
)
from fabverify.stages.job import Job, JobOutput, Member
from fabverify.stages.judging import judge_job
from fabverify.stages.stage import Stage
from fabverify.stages.verdicts import stage_report

_CAN_SPOIL_A_PAIR = ("rdma.devices", "rdma.link", "limits.memlock", "nccl.env")
# Ranks that were killed can hold their GPUs for some seconds more.
_LOOKS, _SECONDS_BETWEEN_LOOKS = 6, 3


class StageRun:
    def __init__(
        self,
        task: PlannedTask,
        stage: Stage,
        nodes: Mapping[str, Surveyed],
        fleet: Fleet,
        ledger: Ledger,
        launcher: Launcher,
    ) -> None:
        self._task = task
        self._stage = stage
        self._nodes = {host: nodes[host] for host in task.hosts if host in nodes}
        self._fleet = fleet
        self._launcher = launcher
        self._ledger = ledger
        self._namesakes = namesakes(node.subject for node in self._nodes.values())
        self._absent = {host: why for host in self._nodes if (why := self._excuse(host))}
        self._trials: list[Trial] = []

    def run(self) -> None:
        for number in range(1, MAX_ROUNDS + 1):
            if not (groups := self._idle_groups(number)):
                break
            self._run_round(number, groups)
        self._ledger.leave_out(host for host in self._task.hosts if host not in self._nodes)
        report = stage_report(
            self._stage,
            list(self._nodes),
            self._absent,
            self._trials,
            self._ledger.failing(_CAN_SPOIL_A_PAIR),
        )
        self._ledger.add_stage(report)

    def _excuse(self, host: str) -> Finding | None:
        node = self._nodes[host].subject
        return (
            not_applicable(self._stage, node, len(self._task.hosts))
            or self._ledger.sidelined.get(host)
            or unfit(node.facts.gpus)
            or short_of_gpus(node)
            or self._namesakes.get(host)
            or nameless(node)
            or self._launcher.lacking(self._stage.benchmark, host)
        )

    def _idle_groups(self, number: int) -> list[Group]:
        """The next round, planned again for as long as one of its nodes turns out to be in use."""
        seen_idle: set[str] = set()
        while True:
            free = [host for host in self._nodes if host not in self._absent]
            groups = next_round(self._stage.benchmark.scope, free, self._trials)
            unseen = [host for group in groups for host in group if host not in seen_idle]
            if not unseen:
                return groups
            self._excuse_busy(unseen, number)
            seen_idle.update(unseen)

    def _excuse_busy(self, hosts: Sequence[str], number: int) -> None:
        for look in range(1, _LOOKS + 1):
            changed = dict(self._changes(hosts, number))
            hosts = [host for host, why in changed.items() if look < _LOOKS and may_be_ours(why)]
            for host in changed.keys() - hosts:
                self._absent[host] = changed[host]
                if changed[host].status == "skip":
                    self._ledger.sidelined[host] = changed[host]
            if not hosts:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _changes(self, hosts: Sequence[str], number: int) -> Iterator[tuple[str, Finding]]:
        errands = [
            Errand(host, node.target, collection_script(node.subject.settings, [GPUS]))
            for host, node in ((host, self._nodes[host]) for host in hosts)
        ]
        for answer in self._fleet.probe(None, f"{self._folder(number)}/idle", errands):
            host = answer.label
            if why := changed_since_survey(self._nodes[host].subject, answer.transcript):
                yield host, why

    def _run_round(self, number: int, groups: Sequence[Group]) -> None:
        jobs = [
            Job(self._stage.benchmark, tuple(Member.whole(self._nodes[h].subject) for h in group))
            for group in groups
        ]
        title = self._task.name if number == 1 else f"{self._task.name}, round {number}"
        judged = {}
        try:
            for job, output in self._launcher.launch(title, self._folder(number), jobs):
                judged[job.nodes[0].name] = judge_job(
                    self._stage, number, job, self._noting_limits(job, output)
                )
        finally:
            # In the planned order, so that the next round does not depend on who finished first.
            for trial, measurement in (judged[host] for host, *_ in groups if host in judged):
                self._trials.append(trial)
                self._ledger.add_measurement(measurement)

    def _noting_limits(self, job: Job, output: JobOutput) -> JobOutput:
        """Takes what the ranks said of their limits out of the job's output."""
        limits, stderr = split_rank_limits(output.transcript.stderr)
        hosts = [member.node.name for member in job.members for _ in range(member.gpus)]
        for rank, host in enumerate(hosts):
            if rank in limits:
                self._ledger.add_rank_memlock(host, limits[rank])
        return replace(output, transcript=replace(output.transcript, stderr=stderr))

    def _folder(self, number: int) -> str:
        return f"{self._stage.name}-{self._stage.test}/round-{number}"
