"""Starts jobs on the nodes. Stages, verdicts and localisation are the same whatever does it."""

from collections.abc import Iterator, Mapping, Sequence

from fabverify.checks.tools import missing_binary, missing_mpirun
from fabverify.model.results import Finding
from fabverify.playbook.modules import Nccl
from fabverify.remote.script import Reply, Script, Step
from fabverify.runner.fleet import Errand, Fleet
from fabverify.runner.survey import Surveyed
from fabverify.stages.job import Job, JobOutput
from fabverify.stages.mpirun import mpirun_command

_STEP = "benchmark"


class Launcher:
    def __init__(self, nodes: Mapping[str, Surveyed], fleet: Fleet) -> None:
        self._nodes = nodes
        self._fleet = fleet
        self._addresses = {host: node.target.address for host, node in nodes.items()}

    def lacking(self, benchmark: Nccl, host: str) -> Finding | None:
        """An `error` that says what must be installed."""
        node = self._nodes[host].subject
        return missing_binary(node, benchmark.collective) or (
            missing_mpirun(node) if benchmark.scope != "node" else None
        )

    def command(self, job: Job) -> str:
        """Starts nothing."""
        return mpirun_command(job, self._addresses)

    def launch(
        self, title: str | None, folder: str, jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, JobOutput]]:
        """Starts jobs on disjoint nodes together, and gives each as it ends."""
        by_leader = {job.nodes[0].name: (job, self.command(job)) for job in jobs}
        errands = [
            Errand(
                host,
                self._nodes[host].target,
                Script([Step(_STEP, command, job.deadline, merge_stderr=False)]),
            )
            for host, (job, command) in by_leader.items()
        ]
        for answer in self._fleet.launch(title, folder, errands):
            job, command = by_leader[answer.label]
            reply = answer.transcript.replies.get(_STEP, Reply("", None))
            yield job, JobOutput(command, reply, answer.transcript, answer.evidence)
