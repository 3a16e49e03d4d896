"""The command that starts an nccl-tests job as a step of our Slurm job, from the login node."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from fabverify.facts.limits import rank_wrapper
from fabverify.remote.slurm import Seat
from fabverify.stages.job import Job, Member
from fabverify.stages.nccl_tests import rank_command, rank_timeout

# Slurm numbers the ranks in its own order of the nodes, so each node is told where ours puts it.
_FIRST_RANK = "FABVERIFY_FIRST_RANK"


def srun_command(job: Job, seats: Sequence[Seat]) -> str:
    """`seats` are those of the job's members, in order."""
    allocation, settings = seats[0].allocation, job.nodes[0].settings
    # Alone, one process drives all the GPUs, which works for a build without MPI too.
    tasks = [1] if len(seats) == 1 else [member.gpus for member in job.members]
    words = [*allocation.srun(seats), f"--ntasks={sum(tasks)}"]
    if len(set(tasks)) == 1:
        words += [f"--nodelist={_listed(seats, [1] * len(seats))}", f"--ntasks-per-node={tasks[0]}"]
    else:
        words.remove(f"--nodes={len(seats)}")  # which srun refuses beside this distribution
        words += [f"--nodelist={_listed(seats, tasks)}", "--distribution=arbitrary"]
    words += ["--kill-on-bad-exit=1", "--cpu-bind=none", "--input=none"]
    words += [f"--mpi={mpi}"] if (mpi := settings.slurm_mpi or allocation.mpi) else []
    words += [*allocation.container, *settings.launcher_args]
    words += [*rank_timeout(job), "sh", "-c", _by_node(job, seats)]
    return f"exec {shlex.join(words)}"


def _listed(seats: Sequence[Seat], times: Sequence[int]) -> str:
    return ",".join(seat.node for seat, n in zip(seats, times, strict=True) for _ in range(n))


def _by_node(job: Job, seats: Sequence[Seat]) -> str:
    """One step has one command, in which every host finds its own settings."""
    nodes_by_command: dict[str, list[str]] = {}
    firsts = []
    for member, seat, first in zip(job.members, seats, job.first_ranks, strict=True):
        node = shlex.quote(seat.node)
        nodes_by_command.setdefault(_rank(job, member, seat), []).append(node)
        firsts.append(f"{node}) export {_FIRST_RANK}={first};;")
    arms = [f"{'|'.join(nodes)}) {command};;" for command, nodes in nodes_by_command.items()]
    return "\n".join(f'case "$SLURMD_NODENAME" in {" ".join(each)} esac' for each in (firsts, arms))


def _rank(job: Job, member: Member, seat: Seat) -> str:
    node = member.node
    if seat.allocation.container:  # the prefix would enter it, but this step is already there
        prefix = node.settings.command_prefix[len(seat.into_container) :]
        node = replace(node, settings=node.settings.model_copy(update={"command_prefix": prefix}))
    wrapper = rank_wrapper(
        node.settings.root, rank=f"${{{_FIRST_RANK}:-none}}", local_rank="${SLURM_LOCALID:-0}"
    )
    gpus = member.gpus if len(job.members) == 1 else 1
    return rank_command(job, replace(member, node=node), gpus, wrapper)
