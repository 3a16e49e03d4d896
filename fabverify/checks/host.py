"""The host: whether it is like its peers, and not a copy of one."""

from collections import Counter
from collections.abc import Iterator

from fabverify.checks.check import Subject, about, check
from fabverify.checks.peers import against_votes, identities_of
from fabverify.checks.traits import host_traits
from fabverify.facts.probe import need, shown
from fabverify.model.hostlist import fold
from fabverify.model.results import Dispute, Finding
from fabverify.model.units import GIB, MIB, format_size

_MEMORY_NOISE = 0.015  # kernels and firmware reserve a little more or less; a DIMM is 3% or more
_MOST_SKEW = 5
_LEAST_FREE = GIB


def _like_peers(node: Subject, trait: str, remedy: str) -> Finding:
    need(node.facts.system)
    value = shown(host_traits(node.facts)[trait], f"its {trait}")
    return node.expected.peers.compare(trait, value, remedy)


@check("host.kernel", "`/proc/sys/kernel/osrelease`, `/etc/os-release`")
def host_kernel(node: Subject) -> Iterator[Finding]:
    """Like nodes run one kernel and one distribution.

    The node that missed an update, or took one alone, is the one whose drivers differ.
    """
    for trait in ("kernel", "distribution"):
        yield about(trait, _like_peers, node, trait, "Bring it to the same image, and reboot.")


@check("host.cpu", "`/sys/devices/system/cpu`")
def host_cpu(node: Subject) -> Iterator[Finding]:
    """Like nodes have as many CPUs online, under one frequency governor, which is not powersave.

    NCCL's proxy threads drive the network from the CPU.
    """
    remedy = "Compare the BIOS settings (SMT, cores) and `lscpu` with a peer's."
    yield about("count", _like_peers, node, "CPU count", remedy)
    remedy = "Run `cpupower frequency-set -g performance`, at every boot."
    if "powersave" in need(node.facts.system).governors:
        yield Finding("warn", "governor is powersave", remedy, "governor")
    else:
        yield about("governor", _like_peers, node, "governor", remedy)


@check("host.memory", "`/proc/meminfo`")
def host_memory(node: Subject) -> Iterator[Finding]:
    """Like nodes have as much memory, to within 1.5%.

    A server maps out a bad DIMM at boot and carries on, with less bandwidth.
    """
    own = shown(need(node.facts.system).memory, "its memory") // MIB
    sizes = {int(size): count for size, count in node.expected.peers.votes["memory"].items()}

    def nominal(size: int) -> str:
        alike = (other for other in sizes if abs(other - size) <= _MEMORY_NOISE * size)
        return format_size(max(alike) * MIB)

    votes: Counter[str] = Counter()
    for size, count in sizes.items():
        votes[nominal(size)] += count
    remedy = "Look for a failed DIMM in the BMC's event log, or with `dmidecode -t memory`."
    yield against_votes(votes, "memory", nominal(own), remedy)


@check("host.disk", "`stat -f /tmp`, as a job")
def host_disk(node: Subject) -> Iterator[Finding]:
    """/tmp has 1 GiB free, or a tenth of its size if that is less.

    MPI and CUDA's compiler cache write there, and fail obscurely when it is full.
    """
    space = shown(need(node.facts.space).get("/tmp"), "the size of /tmp")
    least, message = min(_LEAST_FREE, space.size // 10), f"/tmp has {format_size(space.free)} free"
    if space.free < least:
        yield Finding("warn", message, "Remove old files.", value=space.free, low=least, unit="B")
    else:
        yield Finding("pass", message)


@check("host.clock", "`date`")
def host_clock(node: Subject) -> Iterator[Finding]:
    """The clock is within 5 s of the cluster's median, or with under three nodes the controller's.

    Skew breaks Slurm's credentials, and the order of logs.
    """
    skew = shown(need(node.facts.clock).ahead, "its time") - node.expected.peers.clock
    if abs(skew) <= _MOST_SKEW:
        yield Finding("pass", "the clock is in step")
    else:
        message = f"the clock is at least {abs(skew):.0f} s {'ahead' if skew > 0 else 'behind'}"
        remedy = "Check time synchronisation with `chronyc tracking` or `timedatectl`."
        yield Finding("warn", message, remedy, None, round(skew), -_MOST_SKEW, _MOST_SKEW, "s")


@check("host.identity", "`uname -n`, GPU UUIDs, NIC GUIDs")
def host_identity(node: Subject) -> Iterator[Finding]:
    """No two nodes share a host name, a GPU UUID or a NIC GUID.

    NCCL takes such nodes for one. They come from cloned images, or a node that is listed twice.
    """
    need(node.facts.hostname)
    for identity in identities_of(node.facts):
        if len(holders := node.expected.peers.holders[identity]) > 1:
            remedy = "Give each node its own, or take the second entry out of the inventory."
            yield Dispute("fail", f"{fold(holders)} have the same {' '.join(identity)}", remedy)
            return
    yield Finding("pass", "its name, UUIDs and GUIDs are its own")
