"""Plays one simulated nccl-tests job, printing what the real programs would."""

import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fabverify.demo.node import SimulatedNode
from fabverify.demo.stand_ins import physics

_PID = 4000
_PINNED_BYTES = 1 << 28
_HEADING = """#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)"""  # noqa: E501


@dataclass(frozen=True)
class Member:
    """One node of a job, and what its ranks were started with."""

    node: SimulatedNode
    env: Mapping[str, str]
    collective: str
    flags: Mapping[str, str]

    @property
    def devices(self) -> list[str]:
        usable = self.node.has_verbs_provider and not self.ib_is_disabled
        return [nic.name for nic in self.node.nics if nic.up and usable]

    @property
    def ib_is_disabled(self) -> bool:
        return self.env.get("NCCL_IB_DISABLE") == "1"

    @property
    def network(self) -> str:
        forced = self.env.get("NCCL_NET", "").lower() == "socket"
        return "IB" if self.devices and not forced else "Socket"

    def log(self, message: str, level: str = "INFO") -> None:
        if self.env.get("NCCL_DEBUG") == "INFO":
            stream = sys.stderr if self.env.get("NCCL_DEBUG_FILE") == "/dev/stderr" else sys.stdout
            print(f"{self.node.name}:{_PID}:{_PID} [0] NCCL {level} {message}", file=stream)


def play(members: Sequence[Member]) -> int:
    """Returns the exit status."""
    print(*_header(members), sep="\n", flush=True)
    for member in members:
        _log_start(member)
    if len(members) > 1:
        if trouble := _trouble(members):
            reporter, warning = trouble
            reporter.log(warning, "WARN")
            print(
                f"{reporter.node.name}: Test NCCL failure common.cu:1550 'unhandled system error'"
            )
            return 3
        for member in members:
            gdr = "/GDRDMA" if member.network == "IB" and member.node.has_peermem else ""
            member.log(f"Channel 00/0 : 0[0] -> 8[0] [send] via NET/{member.network}/0{gdr}")
    print(_HEADING, flush=True)
    while len(members) > 1 and any(member.node.hangs for member in members):
        time.sleep(60)
    print(*_table(members), sep="\n")
    return 0


def _header(members: Sequence[Member]) -> Iterator[str]:
    flags = members[0].flags
    yield "# nccl-tests version 2.17.6 nccl-headers=22707 nccl-library=22707"
    yield f"# Collective test starting: {members[0].collective}_perf"
    yield (
        f"# nThread 1 nGpus {flags['-g']} minBytes {flags['-b']} maxBytes {flags['-e']} "
        f"step: {flags['-f']}(factor) warmup iters: {flags['-w']} iters: {flags['-n']} "
        "agg iters: 1 validation: 1 graph: 0"
    )
    yield "#\n# Using devices"
    gpus = [(member.node.name, gpu) for member in members for gpu in range(member.node.gpus)]
    for rank, (host, gpu) in enumerate(gpus):
        yield (
            f"#  Rank {rank:2} Group  0 Pid {_PID + gpu:6} on {host:>10} device {gpu:2} "
            f"[0000:{24 + 24 * gpu:02x}:00] NVIDIA H100 80GB HBM3"
        )


def _log_start(member: Member) -> None:
    member.log("Bootstrap: Using bond0:192.0.2.1<0>")
    member.log("NCCL version 2.27.7+cuda12.4")
    if member.ib_is_disabled:
        member.log("NCCL_IB_DISABLE set by environment to 1.")
    elif not member.devices:
        member.log("NET/IB : No device found.")
    if member.network == "IB":
        listed = " ".join(f"[{index}]{name}:1/IB" for index, name in enumerate(member.devices))
        member.log(f"NET/IB : Using {listed} [RO]; OOB bond0:192.0.2.1<0>")
    else:
        member.log("NET/Socket : Using [0]bond0:192.0.2.1<0>")
    member.log(f"Using network {member.network}")
    member.log("Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM")


def _trouble(members: Sequence[Member]) -> tuple[Member, str] | None:
    """Who reports an error while connecting, and what it says. That may be the healthy side."""
    if len({member.network for member in members}) > 1:
        healthy = next(member for member in members if member.network == "IB")
        return healthy, "socketFinalizeAccept: wrong type 4 != 3"
    for member in members:
        if member.network == "IB" and (member.node.memlock or _PINNED_BYTES) < _PINNED_BYTES:
            return member, "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
    return None


def _table(members: Sequence[Member]) -> Iterator[str]:
    first, nodes = members[0], [member.node for member in members]
    is_ring, is_tcp = first.env.get("NCCL_ALGO", "").lower() == "ring", first.network == "Socket"
    factor = physics.bus_factor(first.collective, sum(node.gpus for node in nodes))
    noise = random.Random(f"{first.node.seed} {[node.name for node in nodes]}")
    operation = "sum" if "reduce" in first.collective else "none"
    figures = []
    size = int(first.flags["-b"])
    while size <= int(first.flags["-e"]):
        row = f"{size:12}  {size // 4:12}     float  {operation:>6}      -1"
        for _ in ("out of place", "in place"):
            taken = physics.seconds(nodes, first.collective, size, ring=is_ring, tcp=is_tcp)
            taken *= noise.uniform(1, 1.015)
            algbw = size / taken / 1e9
            figures.append(algbw * factor)
            row += f"  {taken * 1e6:7.1f}  {algbw:6.2f}  {figures[-1]:6.2f}       0"
        yield row
        size *= int(first.flags["-f"])
    yield "# Out of bounds values : 0 OK"
    yield f"# Avg bus bandwidth    : {sum(figures) / len(figures):g} "
    yield f"#\n# Collective test concluded: {first.collective}_perf"
