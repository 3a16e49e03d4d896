"""Sends scripts to nodes, showing progress and saving what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fabverify.model.secrets import Redactor
from fabverify.model.target import Target
from fabverify.model.units import MIB
from fabverify.remote.pool import Pool
from fabverify.remote.script import Script
from fabverify.remote.transcript import Transcript
from fabverify.runner.claims import Claims
from fabverify.runner.output import Output
from fabverify.runner.progress import Progress
from fabverify.runner.signals import Interrupted

MAX_PROBE_BYTES = 16 * MIB
MAX_JOB_BYTES = 1024 * MIB
# The jobs of a round start together, whatever --forks is.
MAX_JOBS_AT_ONCE = 512


@dataclass(frozen=True, slots=True)
class Errand:
    label: str  # names its evidence file
    target: Target
    script: Script


@dataclass(frozen=True, slots=True)
class Answer:
    label: str
    transcript: Transcript
    evidence: str


@dataclass(frozen=True, slots=True)
class Fleet:
    pool: Pool
    output: Output
    progress: Progress
    redact: Redactor
    claims: Claims = field(default_factory=Claims)

    def probe(self, title: str | None, folder: str, errands: Sequence[Errand]) -> Iterator[Answer]:
        return self._send(title, folder, errands, self.pool.forks, MAX_PROBE_BYTES)

    def launch(self, title: str | None, folder: str, errands: Sequence[Errand]) -> Iterator[Answer]:
        return self._send(title, folder, errands, MAX_JOBS_AT_ONCE, MAX_JOB_BYTES)

    def _send(
        self, title: str | None, folder: str, errands: Sequence[Errand], width: int, max_bytes: int
    ) -> Iterator[Answer]:
        work = [(errand.target, errand.script) for errand in errands]

        def saved(index: int, transcript: Transcript) -> Answer:
            label, script = errands[index].label, errands[index].script
            evidence = self.output.save_evidence(folder, label, script, transcript, self.redact)
            return Answer(label, transcript, evidence)

        try:
            with self.progress.activity(title, len(work)) as advance:
                for ended in self.pool.run(work, width=width, max_bytes=max_bytes):
                    advance()
                    yield saved(*ended)
        except Interrupted:
            # The log of the job that hung is what the user stopped the run to read.
            for ended in self.pool.cut_short():
                saved(*ended)
            raise
