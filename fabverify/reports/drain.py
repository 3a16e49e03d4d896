"""drain.sh: the commands that take confirmed culprits out of Slurm. Only a person runs them."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator

from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.results import Culprit
from fabverify.model.text import excerpt
from fabverify.reports.wording import blame, day

_MAX_REASON = 200
# To scontrol, anything else may be a list of nodes, and ALL is every one.
_ONE_NODE = re.compile(r"(?!(?i:all)$)\w[\w.-]*", re.ASCII)


def drain_script(record: RunRecord) -> Iterator[str]:
    label = "fabverify" + " SIMULATED" * record.simulated
    yield "#!/bin/sh\n"
    yield _comment(f"{label}, run of {record.started}. Read this, then run it as a Slurm admin.")
    yield "# Running jobs are left to finish. To undo: scontrol update NodeName=NODE State=RESUME\n"
    causes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    spread = Counter(cause for cause, _ in {(_kind(c), c.hosts) for c in record.culprits})
    spared: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for culprit in record.culprits:
        if why := _why_spared(culprit, spread[_kind(culprit)], record.coverage.nodes):
            spared[why, _kind(culprit)] += culprit.hosts
        else:
            causes[culprit.hosts[0]][" ".join(filter(None, (culprit.item, culprit.cause)))] = None
    for (why, _), hosts in spared.items():
        yield _comment(f"Not drained ({why}): {fold(hosts)}")
    if not causes:
        yield "# There is nothing to drain.\n"
        return
    yield "\nstatus=0\n"
    for host, own in sorted(causes.items()):
        # scontrol takes double quotes off the ends of a reason.
        reason = excerpt(f"{label} {day(record.started)}: {'; '.join(own)}", _MAX_REASON)
        quoted = shlex.quote(reason.replace('"', "'"))
        node = _slurm_name(host)
        yield f"scontrol update NodeName={node} State=DRAIN Reason={quoted} || status=1\n"
    yield 'exit "$status"\n'


def _why_spared(culprit: Culprit, alike: int, nodes: int) -> str | None:
    if not culprit.confirmed or culprit.kind not in ("node", "nic") or len(culprit.hosts) != 1:
        return blame(culprit)
    if alike > max(2, nodes / 2):
        return "most nodes have the same fault, which is a shared cause"
    return None if _ONE_NODE.fullmatch(culprit.hosts[0]) else "not the name of one Slurm node"


def _kind(culprit: Culprit) -> str:
    """The same fault has other figures on each node."""
    return re.sub(r"[\d.]+", "", culprit.cause.partition(";")[0])


def _slurm_name(host: str) -> str:
    """Slurm names a node by its short host name."""
    return host if host.replace(".", "").isdigit() else host.partition(".")[0]


def _comment(text: str) -> str:
    return f"# {excerpt(text, 2000)}\n"
