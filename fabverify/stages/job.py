"""One benchmark job, whatever starts it, and what came back from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from fabverify.checks.check import Subject
from fabverify.facts.probe import need
from fabverify.playbook.modules import Nccl
from fabverify.remote.script import Reply
from fabverify.remote.transcript import Transcript

NCCL_TESTS = "nccl-tests"

# The log goes to stderr, which leaves the table clean and no file to collect. The network itself
# is never forced: that would hide a fallback.
_LOGGING = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET,BOOTSTRAP",
    "NCCL_DEBUG_FILE": "/dev/stderr",
}


@dataclass(frozen=True, slots=True)
class Member:
    """A node's part in a job."""

    node: Subject
    gpus: int  # the first so many that CUDA shows it
    env: Mapping[str, str] = field(default_factory=dict)  # its own, such as the choice of a NIC

    @classmethod
    def whole(cls, node: Subject) -> "Member":
        return cls(node, len(need(node.facts.gpus).gpus))


@dataclass(frozen=True, slots=True)
class Job:
    benchmark: Nccl
    members: tuple[Member, ...]

    @property
    def nodes(self) -> tuple[Subject, ...]:
        return tuple(member.node for member in self.members)

    @property
    def deadline(self) -> float:
        return self.benchmark.timeout or max(node.settings.job_timeout for node in self.nodes)

    @property
    def rank_hosts(self) -> list[str]:
        return [short_name(member.node) for member in self.members for _ in range(member.gpus)]

    @property
    def first_ranks(self) -> list[int]:
        """Of each member."""
        return list(accumulate((member.gpus for member in self.members[:-1]), initial=0))

    def environment(self, member: Member) -> dict[str, str]:
        """What a member's ranks are given on top of fabverify_nccl_env."""
        env = {**self.benchmark.env, **member.env, **_LOGGING}
        if self.benchmark.algorithm:
            env["NCCL_ALGO"] = self.benchmark.algorithm.capitalize()
        return env


@dataclass(frozen=True, slots=True)
class JobOutput:
    command: str
    reply: Reply  # the table and the exit status
    transcript: Transcript  # its stderr has NCCL's log
    evidence: str
    program: str = NCCL_TESTS  # else the built-in benchmark, with the NCCL that it loaded
    why: str | None = None  # why `auto` did not choose nccl-tests

    @property
    def credit(self) -> str:
        """The end of a message, which says what ran if that was not nccl-tests."""
        since = f", since {self.why}" if self.why else ""
        return "" if self.program == NCCL_TESTS else f", in {self.program}{since}"


def short_name(node: Subject) -> str:
    """NCCL and nccl-tests cut the host name at its first dot."""
    return need(node.facts.hostname).partition(".")[0]
