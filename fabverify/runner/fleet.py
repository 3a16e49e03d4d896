"""Sends scripts to nodes, showing progress and saving what comes back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from fabverify.model.secrets import Redactor
from fabverify.model.target import Target
from fabverify.model.units import MIB
from fabverify.remote.pool import Pool
from fabverify.remote.script import Script
from fabverify.remote.ssh import prepare_logins
from fabverify.remote.transcript import Transcript
from fabverify.runner.claims import Claims
from fabverify.runner.options import RunOptions
from fabverify.runner.output import Output
from fabverify.runner.progress import Progress
from fabverify.runner.room import make_room
from fabverify.runner.signals import Interrupted

MAX_PROBE_BYTES = 16 * MIB
MAX_JOB_BYTES = 1024 * MIB
# The jobs of a round start together, whatever --forks is.
MAX_JOBS_AT_ONCE = 512
MAX_GLANCES_AT_ONCE = 256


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

    def prepare(self, targets: Iterable[Target], notices: Iterable[str] = ()) -> None:
        """Finds errors in the SSH configuration and asks for passphrases, before any login."""
        for notice in (*notices, *prepare_logins(targets)):
            self.progress.say(f"note: {notice}")

    def probe(self, title: str | None, folder: str, errands: Sequence[Errand]) -> Iterator[Answer]:
        return self._send(title, folder, errands, self.pool.forks, MAX_PROBE_BYTES)

    def glance(self, folder: str, errands: Sequence[Errand]) -> Iterator[Answer]:
        """A probe whose answers would go stale if the last node had to wait for all the others."""
        width = max(_room_for(errands, MAX_GLANCES_AT_ONCE), self.pool.forks)
        return self._send(None, folder, errands, width, MAX_PROBE_BYTES)

    def launch(self, title: str | None, folder: str, errands: Sequence[Errand]) -> Iterator[Answer]:
        width = max(_room_for(errands, MAX_JOBS_AT_ONCE), 2)  # perftest's two ends must meet
        return self._send(title, folder, errands, width, MAX_JOB_BYTES)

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


def _room_for(errands: Sequence[Errand], most: int) -> int:
    """How many of them this machine's limits allow at once."""
    return make_room(min(len(errands), most), errands[0].target).hosts if errands else 0


@contextmanager
def open_fleet(
    options: RunOptions, output: Output, progress: Progress, redact: Redactor
) -> Iterator[Fleet]:
    """Leaving it ends whatever still runs on the nodes, and frees them for other runs."""
    pool = Pool(options.forks, accept_new_host_keys=options.accept_new_host_keys)
    fleet = Fleet(pool, output, progress, redact)
    with closing(fleet.claims), closing(pool):
        yield fleet


@contextmanager
def open_scratch_fleet(
    options: RunOptions, progress: Progress, redact: Redactor
) -> Iterator[Fleet]:
    """For a command that keeps no evidence."""
    with (
        TemporaryDirectory(prefix="fabverify-") as folder,
        open_fleet(options, Output(Path(folder), None), progress, redact) as fleet,
    ):
        yield fleet
