"""Whether somebody is using a node."""

import re

from fabverify.facts.gpu import GPUS, KERNEL_DRIVER
from fabverify.facts.node import parse_fact
from fabverify.facts.probe import Probe, Unknown, known
from fabverify.model.results import Finding, skipped
from fabverify.remote.script import Reply
from fabverify.remote.transcript import Transcript

# Only slurmstepd's title is read: reading that of a stuck process would hang.
_LIST_STEPS = r"""for process in "$ROOT"/proc/[0-9]*; do
  read -r name <"$process/comm" && [ "$name" = slurmstepd ] || continue
  cat "$process/cmdline"
  echo
done 2>/dev/null"""


def _parse_jobs(reply: Reply) -> tuple[str, ...]:
    """An extern step alone is an idle allocation, such as one that keeps jobs off the node."""
    return tuple(sorted(set(re.findall(r"slurmstepd: \[(\d+)\.(?!extern)", reply.output))))


_SLURM_JOBS = Probe("slurm_jobs", "Slurm's jobs", lambda _: _LIST_STEPS, _parse_jobs)

OCCUPANCY = (KERNEL_DRIVER, GPUS, _SLURM_JOBS)


def why_busy(transcript: Transcript) -> Finding | None:
    """From the replies to OCCUPANCY. A node that may be busy counts as busy."""
    if transcript.trouble:
        return Finding("error", transcript.trouble.message, transcript.trouble.remedy)
    report = known(parse_fact(GPUS, transcript.replies))
    if report and (user := report.in_use_by):
        return skipped("busy", f"its GPUs are in use by {user}")
    # A job that is staging its data, or is between two runs, holds no GPU.
    jobs = parse_fact(_SLURM_JOBS, transcript.replies)
    if isinstance(jobs, Unknown):
        return Finding("error", jobs.unknown, jobs.remedy)
    if jobs:
        return skipped("busy", f"it is running Slurm's job {jobs[0]}")
    # With no driver loaded, nobody can be using a GPU.
    if (report and report.gpus) or parse_fact(KERNEL_DRIVER, transcript.replies) is None:
        return None
    message = "nvidia-smi lists no GPU, so it is not known whether any is in use"
    return Finding(
        "error", message, "Mend the driver first: `fabverify run -p preflight` says how."
    )
