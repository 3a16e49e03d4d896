"""Why a node cannot take part in a benchmark."""

from collections import Counter
from collections.abc import Iterable

from fabverify.checks.check import Subject
from fabverify.facts.gpu import GPUS, GpuReport
from fabverify.facts.node import parse_fact
from fabverify.facts.probe import Unknown, known, need
from fabverify.model.results import Finding, skipped
from fabverify.remote.session import Trouble
from fabverify.remote.transcript import Transcript
from fabverify.stages.stage import Stage

FAILED_EARLIER = skipped("blocked", "sat out after failing an earlier stage")
NOT_STARTED = skipped("blocked", "the benchmark could not be started")
NO_PARTNER = skipped("blocked", "no other node was fit to partner it")


def not_applicable(stage: Stage, node: Subject, nodes_in_task: int) -> Finding | None:
    if stage.name == "node":
        return None
    if nodes_in_task < 2:
        return skipped("not-applicable", "the network cannot be tested with one node")
    if node.settings.fabric == "none":
        return skipped("not-applicable", "fabverify_fabric is none")
    return None


def unfit(gpus: GpuReport | Unknown) -> Finding | None:
    if isinstance(gpus, Unknown) or not gpus.gpus or gpus.lost:
        return skipped("blocked", "no working GPUs to test")
    if user := gpus.in_use_by:
        return skipped("busy", f"its GPUs are in use by {user}")
    return None


def lost_in_run(trouble: Trouble) -> Finding:
    return Finding("error", f"lost during the run: {trouble.message}", trouble.remedy)


def may_be_ours(excuse: Finding) -> bool:
    return excuse.skip_reason == "busy" and excuse.message.endswith(("_perf", "_perf_mpi"))


def short_of_gpus(node: Subject) -> Finding | None:
    """The GPUs that are left might well pass, and so hide that one is missing."""
    found, expected = len(need(node.facts.gpus).gpus), node.expected.gpu_count
    if expected and found < expected.value:
        return skipped("blocked", f"it has {found} of its {expected.value} GPUs")
    return None


def namesakes(nodes: Iterable[Subject]) -> dict[str, Finding]:
    """They may be one machine listed twice, and their logs could not be told apart."""
    names = {n.name: name.partition(".")[0] for n in nodes if (name := known(n.facts.hostname))}
    holders = Counter(names.values())
    remedy = "Check that ansible_host differs between them, and give each node its own name."
    error = Finding("error", "these nodes share a host name with another", remedy)
    return {host: error for host, name in names.items() if holders[name] > 1}


def changed_since_survey(node: Subject, second_look: Transcript) -> Finding | None:
    """A node that has become busy is a skip. One that has broken is news, and so an `error`."""
    gpus = parse_fact(GPUS, second_look.replies)
    if trouble := second_look.trouble:
        return lost_in_run(trouble)
    if isinstance(gpus, Unknown):
        return Finding("error", f"since the run began, {gpus.unknown}", gpus.remedy)
    if len(gpus.gpus) < len(need(node.facts.gpus).gpus):
        return Finding("error", "a GPU vanished during the run", "Look in dmesg for Xid 79.")
    return unfit(gpus)


def nameless(node: Subject) -> Finding | None:
    if not known(node.facts.hostname):
        return Finding("error", "the node's host name is unknown", "Check `uname -n`.")
    return None
