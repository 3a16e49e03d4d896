"""The part of a plan for the nodes of one allocation, and how those are reached."""

from collections.abc import Mapping
from dataclasses import replace

from fabverify.inventory.nodes import Node
from fabverify.model.target import Target
from fabverify.remote.slurm import Seat
from fabverify.runner.plan import Plan, PlannedPlay, PlannedTask


def part_of(plan: Plan, present: Mapping[str, Seat | None]) -> Plan:
    """It counts the hosts that are elsewhere, lest a node on its own pass for the whole cluster."""
    left_out = plan.nodes.keys() - present.keys()  # switches stay

    def of_task(task: PlannedTask) -> PlannedTask:
        hosts = tuple(host for host in task.hosts if host not in left_out)
        return replace(task, hosts=hosts, elsewhere=len(task.hosts) - len(hosts))

    def of_play(play: PlannedPlay) -> PlannedPlay:
        nodes = tuple(_seated(n, present[n.name]) for n in play.nodes if n.name in present)
        return PlannedPlay(nodes, tuple(map(of_task, play.tasks)), len(play.nodes) - len(nodes))

    return replace(plan, plays=tuple(map(of_play, plan.plays)))


def _seated(node: Node, seat: Seat | None) -> Node:
    """With a container, whatever runs as a job enters it through a step of its own."""
    if not seat:
        return node
    prefix = (*seat.into_container, *node.settings.command_prefix)
    settings = node.settings.model_copy(update={"command_prefix": prefix})
    return replace(node, target=seat, settings=settings)


def login_of(node: Node) -> Target:
    """It is reached as the nodes are, but for the user and the port that the setting gives."""
    if not (login := node.settings.slurm_login):
        return Target("this machine", "localhost", local=True)
    user, _, rest = login.rpartition("@")
    host, _, port = rest.partition(":")
    target = replace(node.target, name=host, address=host, local=False)
    return replace(target, user=user or target.user, port=int(port) if port else target.port)
