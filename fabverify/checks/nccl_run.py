"""nccl.run: did the benchmark run as one whole job, and compute the right values?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fabverify.model.hostlist import fold
from fabverify.model.results import Finding, Status
from fabverify.model.text import counted, excerpt
from fabverify.model.units import format_size
from fabverify.nccl.runs import NcclRun, Problem

_READ_EVIDENCE = "Read the job's output in the evidence, and dmesg on its nodes."


@dataclass(frozen=True, slots=True)
class Ending:
    """How a job ended, as seen from outside it."""

    exit_status: int | None
    timed_out_after: float | None = None
    last_words: str = ""


def judge_run(run: NcclRun, ending: Ending, rank_hosts: Sequence[str]) -> Finding:
    """`fail` is about the cluster. `error` means that the job never got as far as testing it.

    `rank_hosts` has the short host name of every rank that was started.
    """
    if run.headers > 1:
        return Finding(
            "error",
            "the ranks ran as separate jobs, so no network was tested",
            "Build nccl-tests with MPI=1, against the same MPI as mpirun.",
        )
    if run.has_wrong_values:
        remedy = "Data is being corrupted: look for ECC errors and Xids, and unset NCCL_PROTO."
        return Finding("fail", "the collective computed wrong values", remedy)
    if ending.exit_status != 0 or not run.finished:
        return _failure(run, ending)
    seen = Counter(rank.host for rank in run.ranks)
    if seen != Counter(rank_hosts):
        return Finding(
            "error",
            f"{counted(seen.total(), 'rank')} ran on {fold(seen) or 'no host'}, "
            f"expected {len(rank_hosts)} on {fold(rank_hosts)}",
            "Check fabverify_launcher_args and fabverify_mpi_host; a container needs --uts=host.",
        )
    if not run.rows:
        return Finding("error", "the job printed no results", _READ_EVIDENCE)
    return Finding("pass", f"{counted(len(rank_hosts), 'rank')} finished with no wrong values")


def _failure(run: NcclRun, ending: Ending) -> Finding:
    problem = run.first_problem
    # What a job prints while it is being killed is not why it hung.
    if problem and not (ending.timed_out_after and _is_vague(problem)):
        return _explained(problem)
    if not run.headers:
        how = f"ended with status {ending.exit_status}"
        if ending.timed_out_after:
            how = f"printed nothing in {ending.timed_out_after:g} s"
        return Finding(
            "error",
            f"nccl-tests never started: it {how} ({excerpt(ending.last_words) or 'no output'})",
            "Run the command from the evidence by hand. If MPI hangs, name its interface in "
            "fabverify_launcher_args (--mca btl_tcp_if_include NAME).",
        )
    where = f"after the {format_size(run.rows[-1].size)} row" if run.rows else "before any result"
    if run.finished:
        where = "after its last result"
    if ending.timed_out_after:
        remedy = "Look for Xids, ACS and dead links. If only slow, raise fabverify_job_timeout."
        return Finding("fail", f"hung {where}; stopped at {ending.timed_out_after:g} s", remedy)
    return Finding("fail", f"stopped {where}, exit status {ending.exit_status}", _READ_EVIDENCE)


def _is_vague(problem: Problem) -> bool:
    return problem.signature is None or problem.signature.secondary


def _explained(problem: Problem) -> Finding:
    quoted = f"{problem.host}: {problem.text}" if problem.host else problem.text
    if not (signature := problem.signature):
        return Finding("fail", f"the job failed ({quoted})", _READ_EVIDENCE)
    status: Status = "error" if signature.blame == "launch" else "fail"
    return Finding(status, f"{signature.cause} ({quoted})", signature.remedy)
