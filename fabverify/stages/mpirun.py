"""The command that starts an nccl-tests job from its first node, with Open MPI 4 or 5."""

import re
import shlex
from collections.abc import Mapping
from itertools import groupby

from fabverify.facts.job_shell import after_prologue
from fabverify.facts.limits import rank_wrapper
from fabverify.facts.probe import known, need
from fabverify.stages.job import Job, Member
from fabverify.stages.nccl_tests import rank_command, rank_timeout
from fabverify.stages.node_lock import holding_node


def mpirun_command(job: Job, addresses: Mapping[str, str]) -> str:
    first = job.nodes[0]
    mpirun = known(first.facts.mpirun)
    if not (mpirun and mpirun.is_open_mpi):
        (alone,) = job.members
        return _rank(job, alone, alone.gpus)
    # An absolute path also tells Open MPI where its daemon is on the other nodes.
    words = [mpirun.path, "--allow-run-as-root", *first.settings.launcher_args]
    if "--bind-to" not in words and "-bind-to" not in words:
        words += ["--bind-to", "none"]
    if not re.search(r"\) [1-4]\.", mpirun.version) and "--output" not in words:
        # Open MPI 5 otherwise holds back half a row, and joins it to the next line on stderr.
        words += ["--output", ":raw"]
    words += _programs(job, addresses)
    return after_prologue(first.settings, f"exec {shlex.join(words)}")


def _programs(job: Job, addresses: Mapping[str, str]) -> list[str]:
    """One program for each run of like nodes, so that every host gets its own settings."""

    def program(member: Member) -> tuple[int, str]:
        # Alone, one process drives all the GPUs, which works for a build without MPI too.
        gpus_each = member.gpus if len(job.members) == 1 else 1
        return member.gpus // gpus_each, _rank(job, member, gpus_each)

    def host(member: Member) -> str:
        # Under its own name, mpirun knows the first node for itself and does not log in to it.
        if member is job.members[0]:
            return need(member.node.facts.hostname)
        return member.node.settings.mpi_host or addresses[member.node.name]

    words: list[str] = []
    for (processes, command), alike in groupby(job.members, program):
        slots = [f"{host(member)}:{processes}" for member in alike]
        words += [":", "-H", ",".join(slots), "-np", str(processes * len(slots))]
        words += [*rank_timeout(job), "sh", "-c", command]
    return words[1:]


def _rank(job: Job, member: Member, gpus: int) -> str:
    command = rank_command(job, member, gpus, rank_wrapper(member.node.settings.root))
    return holding_node(member.node, command, "${OMPI_COMM_WORLD_LOCAL_RANK:-0}")
