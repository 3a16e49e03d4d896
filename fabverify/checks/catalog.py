"""Every check, in the order in which they run: the built-in ones, then a site's own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points

from fabverify.checks import (
    dcgm,
    efa,
    gpu,
    gpu_health,
    gpudirect,
    host,
    kernel_log,
    limits,
    load,
    nccl_env,
    nvlink,
    rdma,
    rdma_ports,
    roce,
    tools,
)
from fabverify.checks.check import Check
from fabverify.checks.fabric.catalog import FABRIC_CHECKS
from fabverify.checks.fabric.check import FabricCheck
from fabverify.checks.of_history import OF_HISTORY
from fabverify.model.errors import InputError, Origin, suggestion

ENTRY_POINTS = "fabverify.checks"
SITE = "site."  # starts the id of every check that is not built in

_MODULES = (gpu, gpu_health, nvlink, rdma, rdma_ports, roce, efa, gpudirect, limits, nccl_env)
CHECKS = tuple(
    value
    for module in (*_MODULES, tools, host, kernel_log, dcgm, load)
    for value in vars(module).values()
    if isinstance(value, Check)
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A check as the reference describes it."""

    id: str
    reads: str
    holds: str
    matters: str = ""


# Results that come from the run itself, and that no `check` task chooses.
_OF_THE_RUN = (
    Entry(
        "ssh.connect",
        "the reply to the collection script",
        "The node gives a whole reply.",
        "Nothing else can be said of a node that does not.",
    ),
    Entry(
        "slurm.allocation",
        "`sinfo` and `salloc`",
        "Slurm grants the node.",
        "A node that is busy or drained is not tested, and counts against coverage.",
    ),
    Entry(
        "nccl.run",
        "a benchmark's output",
        "The benchmark runs as one job and computes the right values.",
        "A bandwidth means nothing otherwise.",
    ),
    Entry(
        "nccl.transport",
        "NCCL's log of a benchmark",
        "Data between nodes goes over RDMA.",
        "NCCL falls back to TCP without a warning.",
    ),
    Entry(
        "nccl.bandwidth",
        "a benchmark's output",
        "Bus bandwidth is within the range expected of the hardware.",
        "It finds the faults that nothing on the node shows.",
    ),
    Entry(
        "perftest.run",
        "`ib_write_bw` and `ib_write_lat`",
        "RDMA writes get through on each rail.",
        "It needs no MPI and no NCCL, so it tells their faults from the network's.",
    ),
    Entry(
        "perftest.bandwidth",
        "`ib_write_bw`, from GPU memory where the build allows",
        "Each rail carries 85% of its line rate.",
        "The slowest rail sets the pace of a collective.",
    ),
    Entry(
        "perftest.latency",
        "`ib_write_lat`",
        "A small write takes at most 5 us on InfiniBand (9 on Grace systems) or 10 us on RoCE.",
        "A NIC on the wrong leaf keeps its bandwidth, and gains hops.",
    ),
)


@cache
def all_checks() -> tuple[Check, ...]:
    return (*CHECKS, *_plugged_in())


def _plugged_in() -> Iterator[Check]:
    """A plugin that cannot be loaded is an error, or its checks would go quietly unrun."""
    ids: set[str] = set()
    probes = {probe.name: probe for check in CHECKS for probe in check.probes}
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        origin = Origin(f"entry point {point.name} in {ENTRY_POINTS}")
        try:
            loaded = point.load()
        except Exception as error:
            raise InputError(origin, f"cannot load {point.value}: {error!r}") from None
        if not isinstance(loaded, Check) or not loaded.id.startswith(SITE):
            cause = f"{point.value} must be made by @check, with an id that starts with {SITE!r}"
            raise InputError(origin, cause)
        if loaded.id in ids:
            raise InputError(origin, f"another check is also named {loaded.id}")
        ids.add(loaded.id)
        for probe in loaded.probes:
            # Replies are filed by name, so one check would be judged on the other's.
            if probes.setdefault(probe.name, probe) is not probe:
                raise InputError(origin, f"another probe is also named {probe.name}")
        yield loaded


def reference() -> list[Entry]:
    checks: list[Check | FabricCheck] = [*all_checks(), *FABRIC_CHECKS]
    entries = [
        Entry(check.id, check.reads, check.description[0], " ".join(check.description[1:]))
        for check in checks
    ]
    entries += [Entry(name, "the history file", *words) for name, words in OF_HISTORY.items()]
    subjects = list(dict.fromkeys(entry.id.partition(".")[0] for entry in entries))
    ranks = {subject: rank for rank, subject in enumerate(["ssh", *subjects])}
    return sorted(
        [*entries, *_OF_THE_RUN],
        key=lambda entry: ranks.get(entry.id.partition(".")[0], len(ranks)),
    )


def ids_matching(patterns: Iterable[str], ids: Iterable[str]) -> set[str]:
    """By id or glob. Raises ValueError for a pattern that matches none."""
    known, chosen = list(ids), set()
    for pattern in patterns:
        matches = {check_id for check_id in known if fnmatchcase(check_id, pattern)}
        if not matches and pattern != f"{SITE}*":  # a site need have none
            raise ValueError(f"no check is named {pattern}{suggestion(pattern, known)}")
        chosen |= matches
    return chosen


def checks_matching(patterns: Iterable[str]) -> tuple[Check, ...]:
    # ssh.connect may be named, though it always runs.
    others = ["ssh.connect", *(check.id for check in FABRIC_CHECKS)]
    chosen = ids_matching(patterns, [*others, *(check.id for check in all_checks())])
    return tuple(check for check in all_checks() if check.id in chosen)
