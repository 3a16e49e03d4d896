"""drain.sh: the commands that take confirmed culprits out of Slurm. Only a person runs them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from fabverify.model.hostlist import fold
from fabverify.model.record import RunRecord
from fabverify.model.results import Culprit
from fabverify.model.text import excerpt
from fabverify.reports.wording import blame, day

_MAX_REASON = 600
# To scontrol, anything else may be a list of nodes, and ALL is every one.
_ONE_NODE = re.compile(r"(?!(?i:all)(\.|$))\w[\w.-]*", re.ASCII)


def drain_script(record: RunRecord) -> Iterator[str]:
    label = "fabverify" + " SIMULATED" * record.simulated
    yield "#!/bin/sh\n"
    yield _comment(f"{label}, run of {record.started}. Read this, then run it as a Slurm admin.")
    yield "# Running jobs are left to finish. To undo: scontrol update NodeName=NODE State=RESUME\n"
    spread: defaultdict[str, set[str]] = defaultdict(set)
    for culprit in record.culprits:
        spread[_kind(culprit)].update(culprit.hosts)
    causes: defaultdict[str, list[str]] = defaultdict(list)
    spared: defaultdict[str, list[str]] = defaultdict(list)
    for culprit in record.culprits:
        if why := _why_spared(culprit, len(spread[_kind(culprit)]), record):
            spared[why] += culprit.hosts or filter(None, [culprit.item])
        else:
            item = culprit.item if culprit.item and culprit.item not in culprit.cause else ""
            causes[_slurm_name(culprit, record)].append(f"{item} {culprit.cause}".strip())
    for why, names in spared.items():
        yield _comment(f"Not drained ({why}): {fold(names)}")
    if not causes:
        yield "# There is nothing to drain.\n"
        return
    yield "\nstatus=0\n"
    for node, own in sorted(causes.items()):
        yield _command(node, f"{label} {day(record.started)}: {'; '.join(dict.fromkeys(own))}")
    yield 'exit "$status"\n'


def _why_spared(culprit: Culprit, alike: int, record: RunRecord) -> str | None:
    if not culprit.confirmed or culprit.kind not in ("node", "nic") or len(culprit.hosts) != 1:
        return blame(culprit)
    if alike > max(2, record.coverage.nodes / 2):
        return "most nodes have the same fault, which points to a shared cause"
    if not _ONE_NODE.fullmatch(_slurm_name(culprit, record)):
        return "not the name of one Slurm node"
    return None


def _kind(culprit: Culprit) -> str:
    """The same fault has other figures on each node."""
    return re.sub(r"[\d.]+", "", culprit.remedy or culprit.cause)


def _slurm_name(culprit: Culprit, record: RunRecord) -> str:
    return record.slurm_names.get(culprit.hosts[0], culprit.hosts[0])


def _command(node: str, reason: str) -> str:
    # scontrol takes double quotes off the ends of a reason.
    quoted = shlex.quote(excerpt(reason, _MAX_REASON).replace('"', "'"))
    # Slurm mostly knows a node by its short name, and sometimes by its full one.
    short = node.partition(".")[0]
    names = dict.fromkeys([node] if short.isdigit() else [short, node])
    tries = (f"scontrol update NodeName={name} State=DRAIN Reason={quoted}" for name in names)
    return " ||\n  ".join(tries) + " || status=1\n"


def _comment(text: str) -> str:
    return f"# {excerpt(text, 2000)}\n"
