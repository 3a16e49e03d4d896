"""Splits a plan into turns, each for the nodes that are ours at the time.

Without Slurm there is one. With it, the idle nodes come first and the busy ones follow in batches.
A turn is one allocation, held through collection, benchmarks and retests.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack

from fabverify.inventory.nodes import Node
from fabverify.inventory.settings import Settings
from fabverify.model.target import Target
from fabverify.runner.fleet import Fleet
from fabverify.runner.ledger import Ledger
from fabverify.runner.plan import Plan
from fabverify.runner.slurm.queue import SlurmQueue
from fabverify.runner.slurm.seating import login_of, part_of
from fabverify.stages.stage import Stage

_NOT_SHARED = {"slurm_node", "slurm_mpi"}


def turns(plan: Plan, fleet: Fleet, ledger: Ledger) -> Generator[Plan, None, None]:
    """Close it: that is what gives an allocation back when a turn ends early."""
    has_benchmarks = any(isinstance(task.action, Stage) for task in plan.tasks)
    by_request: defaultdict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in plan.nodes.values():
        settings = node.settings
        needs_job = settings.connection == "slurm" or (
            settings.launcher == "srun" and has_benchmarks
        )
        by_request[_request_of(settings) if needs_job else ()].append(node)
    without_slurm = by_request.pop((), [])
    with ExitStack() as stack:
        slurms = [SlurmQueue(plan, nodes, fleet, ledger) for nodes in by_request.values()]
        for slurm in slurms:
            stack.callback(slurm.settle, has_benchmarks=has_benchmarks)
        if not slurms:
            yield plan
        elif without_slurm:
            yield part_of(plan, {node.name: None for node in without_slurm})
        for slurm in slurms:
            yield from slurm.all()


def logins_of(plan: Plan) -> Iterator[Target]:
    """Whatever the controller may log in to."""
    nodes = [node for play in plan.plays for node in play.nodes]
    yield from (node.target for node in nodes if node.settings.connection == "ssh")
    yield from {login_of(node) for node in nodes if node.settings.slurm_login}


def _request_of(settings: Settings) -> tuple[object, ...]:
    """Nodes that differ in these cannot be in one job."""
    return tuple(v for name, v in settings if name.startswith("slurm_") and name not in _NOT_SHARED)
