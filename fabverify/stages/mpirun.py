"""The command that starts an nccl-tests job from its first node, with Open MPI 4 or 5."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from fabverify.checks.check import Subject
from fabverify.facts.job_shell import after_prologue, as_job
from fabverify.facts.limits import rank_wrapper
from fabverify.facts.probe import known, need
from fabverify.playbook.modules import Nccl
from fabverify.remote.script import KILL_AFTER

# The log goes to stderr, which leaves the table clean and no file to collect. The network itself
# is never forced: that would hide a fallback.
_LOGGING = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET,BOOTSTRAP",
    "NCCL_DEBUG_FILE": "/dev/stderr",
}


@dataclass(frozen=True, slots=True)
class Job:
    nodes: tuple[Subject, ...]
    command: str
    deadline: float

    @property
    def rank_hosts(self) -> list[str]:
        return [short_name(node) for node in self.nodes for _ in range(gpus_on(node))]


def gpus_on(node: Subject) -> int:
    return len(need(node.facts.gpus).gpus)


def short_name(node: Subject) -> str:
    """NCCL and nccl-tests cut the host name at its first dot."""
    return need(node.facts.hostname).partition(".")[0]


def job_for(benchmark: Nccl, nodes: Sequence[Subject], addresses: Mapping[str, str]) -> Job:
    first = nodes[0]
    deadline = benchmark.timeout or max(node.settings.job_timeout for node in nodes)
    mpirun = known(first.facts.mpirun)
    if not (mpirun and mpirun.is_open_mpi):
        (alone,) = nodes
        return Job((alone,), _rank_command(benchmark, alone, gpus_on(alone)), deadline)
    # An absolute path also tells Open MPI where its daemon is on the other nodes.
    words = [mpirun.path, "--allow-run-as-root", *first.settings.launcher_args]
    if "--bind-to" not in words and "-bind-to" not in words:
        words += ["--bind-to", "none"]
    if not re.search(r"\) [1-4]\.", mpirun.version) and "--output" not in words:
        # Open MPI 5 otherwise holds back half a row, and joins it to the next line on stderr.
        words += ["--output", ":raw"]
    words += _programs(benchmark, nodes, addresses, deadline)
    command = after_prologue(first.settings, f"exec {shlex.join(words)}")
    return Job(tuple(nodes), command, deadline)


def _programs(
    benchmark: Nccl, nodes: Sequence[Subject], addresses: Mapping[str, str], deadline: float
) -> list[str]:
    """One program for each run of like nodes, so that every host gets its own settings."""

    def program(node: Subject) -> tuple[int, str]:
        # Alone, one process drives all the GPUs, which works for a build without MPI too.
        gpus_each = gpus_on(node) if len(nodes) == 1 else 1
        return gpus_on(node) // gpus_each, _rank_command(benchmark, node, gpus_each)

    def host(node: Subject) -> str:
        # Under its own name, mpirun knows the first node for itself and does not log in to it.
        if node is nodes[0]:
            return need(node.facts.hostname)
        return node.settings.mpi_host or addresses[node.name]

    # Each rank has a deadline of its own, in case mpirun's node dies.
    rank_timeout = ["timeout", "-k", str(KILL_AFTER), f"{deadline + 2 * KILL_AFTER:g}"]
    words: list[str] = []
    for (processes, command), alike in groupby(nodes, program):
        slots = [f"{host(node)}:{processes}" for node in alike]
        words += [":", "-H", ",".join(slots), "-np", str(processes * len(slots))]
        words += [*rank_timeout, "sh", "-c", command]
    return words[1:]


def _rank_command(benchmark: Nccl, node: Subject, gpus: int) -> str:
    env = {**benchmark.env, **_LOGGING}
    if benchmark.algorithm:
        env["NCCL_ALGO"] = benchmark.algorithm.capitalize()
    # Only flags that every version has: an unknown one makes nccl-tests exit 0 with no table.
    flags = {
        "-b": benchmark.min_size,
        "-e": benchmark.max_size,
        "-f": benchmark.step_factor,
        "-g": gpus,
        "-n": benchmark.iterations,
        "-w": 5,
        "-c": 1,
    }
    binary = need(node.facts.nccl_tests)[benchmark.collective]
    arguments = [str(word) for flag in flags.items() for word in flag]
    return as_job(node.settings, [*rank_wrapper(node.settings.root), binary, *arguments], env)
