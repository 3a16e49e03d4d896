"""Asks Slurm for nodes until all have had their turn: the idle first, then the busy in batches."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from fabverify.facts.slurm import SlurmNode, allocatable
from fabverify.inventory.nodes import Node
from fabverify.model.hostlist import fold
from fabverify.model.results import PREFLIGHT, Finding, result_of, skipped
from fabverify.model.text import counted
from fabverify.remote.slurm import Allocation, Seat
from fabverify.runner.fleet import Fleet
from fabverify.runner.ledger import Ledger
from fabverify.runner.plan import Plan
from fabverify.runner.slurm.client import Grant, Request, Slurm, SlurmError, View
from fabverify.runner.slurm.pyxis import container_arguments, import_image, remove_containers
from fabverify.runner.slurm.seating import login_of, part_of

_SECONDS_FOR_IDLE_NODES = 20
_BATCHES_IN_VIEW = 8
_CHECK = "slurm.allocation"


class SlurmQueue:
    """Every list of nodes here is in the plan's order, and by Slurm's names."""

    def __init__(self, plan: Plan, nodes: Sequence[Node], fleet: Fleet, ledger: Ledger) -> None:
        self._plan, self._fleet, self._ledger = plan, fleet, ledger
        self._settings = nodes[0].settings
        self._slurm = Slurm(login_of(nodes[0]), self._settings, fleet)
        self._unserved = {node.name: node for node in nodes}  # by the inventory's names
        self._nodes: dict[str, Node] = {}
        self._served: set[str] = set()
        self._total = len(nodes)
        self._coverage = max(node.settings.min_coverage for node in nodes)
        self._patience = self._settings.slurm_wait

    def all(self) -> Iterator[Plan]:
        try:
            view = self._slurm.look()
            self._learn_names(view)
            yield from self._in_given(view, view.given) if view.given else self._in_own(view)
        except SlurmError as error:
            for host in list(self._unserved):
                self._conclude(host, error.finding, error.evidence)

    def settle(self, *, has_benchmarks: bool) -> None:
        """However the run ends, every node is accounted for."""
        for host in list(self._unserved):
            self._conclude(host, skipped("out-of-time", "the run ended before its turn"), None)
        # Coverage counts benchmarks, so without this a run of checks could pass on one idle node.
        if not has_benchmarks and len(self._served) < round(self._coverage * self._total, 6):
            finding = Finding(
                "error",
                f"Slurm granted only {len(self._served)} of {counted(self._total, 'node')}",
                "Set fabverify_slurm_wait, or lower fabverify_min_coverage.",
            )
            self._ledger.add([result_of(finding, _CHECK, PREFLIGHT, (), cluster_wide=True)])

    def _learn_names(self, view: View) -> None:
        known = {node.name for node in view.nodes}
        for host, node in list(self._unserved.items()):
            aliases = (each for name in (host, node.target.address) for each in _forms_of(name))
            name = node.settings.slurm_node or next((a for a in aliases if a in known), host)
            if name in known and name not in self._nodes:
                self._nodes[name] = node
            else:
                how = "is another host's too" if name in known else "is not among Slurm's nodes"
                remedy = "Give its own name in fabverify_slurm_node."
                self._conclude(host, Finding("error", f"its name {how}", remedy), view.evidence)

    def _in_given(self, view: View, grant: Grant) -> Iterator[Plan]:
        why = skipped("busy", "it is not in the Slurm allocation that this run was given")
        for name, node in self._nodes.items():
            if name not in grant.nodes:
                self._conclude(node.name, why, view.evidence)
        yield from self._turn(view, grant)

    def _in_own(self, view: View) -> Iterator[Plan]:
        partition = self._settings.slurm_partition
        groups = allocatable(view.nodes, list(self._nodes), partition)
        placed = {node.name for group in groups for node in group}
        remedy = "Correct fabverify_slurm_partition, or leave it out."
        why = Finding("error", f"it is not in Slurm's partition {partition}", remedy)
        for name, node in self._nodes.items():
            if name not in placed:
                self._conclude(node.name, why, view.evidence)
        for group in groups:
            yield from self._take_idle(view, group)
        for group in groups:
            yield from self._queue(group)

    def _take_idle(self, view: View, group: Sequence[SlurmNode]) -> Iterator[Plan]:
        waiting = self._waiting(view, group)
        idle = [node.name for node in waiting if node.is_idle][: group[0].max_nodes]
        # With others still to come, one idle node waits for a partner.
        least = 2 if self._patience and len(waiting) > 1 else 1
        with ExitStack() as stack:
            grant = None
            if len(idle) >= least:
                request = Request(idle, least, len(idle), _SECONDS_FOR_IDLE_NODES)
                grant = stack.enter_context(self._slurm.holding(request, view.beside(group[0])))
            if not self._patience:
                self._give_up(view, [n for n in waiting if not (grant and n.name in grant.nodes)])
            if grant:
                yield from self._turn(view, grant)

    def _queue(self, group: Sequence[SlurmNode]) -> Iterator[Plan]:
        while any(self._nodes[node.name].name in self._unserved for node in group):
            view = self._slurm.look()
            waiting, grant = self._waiting(view, group), None
            if waiting and self._patience > 0:
                names, began = fold(node.name for node in waiting), time.monotonic()
                self._fleet.progress.say(f"slurm: waiting up to {self._patience:.0f} s for {names}")
                partition = view.beside(group[0])
                partners = [n.name for n in group if self._may_partner(partition.get(n.name))]
                request = _next_batch(waiting, partners, self._settings.slurm_batch, self._patience)
                with self._slurm.holding(request, partition) as grant:
                    self._patience -= time.monotonic() - began
                    if grant:
                        yield from self._turn(view, grant)
            if not grant:
                self._give_up(view, waiting)

    def _waiting(self, view: View, group: Sequence[SlurmNode]) -> list[SlurmNode]:
        """As they are now. One that is out of service is let go: it may never come back."""
        now = view.beside(group[0])
        unserved = [now.get(n.name, n) for n in group if self._nodes[n.name].name in self._unserved]
        self._give_up(view, [node for node in unserved if not node.is_in_service])
        return [node for node in unserved if node.is_in_service]

    def _may_partner(self, node: SlurmNode | None) -> bool:
        if not (node and node.is_in_service):
            return False
        roster = self._ledger.roster
        return self._nodes[node.name].name in (roster.vouched or roster.benchmarked)

    def _give_up(self, view: View, nodes: Sequence[SlurmNode]) -> None:
        for node in nodes:
            self._conclude(self._nodes[node.name].name, node.excuse, view.evidence)

    def _turn(self, view: View, grant: Grant) -> Iterator[Plan]:
        container = container_arguments(self._settings, grant.job)
        allocation = Allocation(self._slurm.login, grant.job, view.mpi, container)
        seats = {
            n.name: Seat.of(n.target, allocation, name, by_step=n.settings.connection == "slurm")
            for name, n in self._nodes.items()
            if name in grant.nodes
        }
        if not seats:
            return
        self._fleet.progress.say(f"slurm: job {grant.job} has {counted(len(seats), 'node')}")
        ready = dict(seats)
        try:
            if container:
                deadline = self._settings.slurm_import_timeout
                for host, why, evidence in import_image(seats, deadline, self._fleet):
                    self._conclude(host, why, evidence)
                    del ready[host]
            for host in ready:
                self._conclude(host, Finding("pass", "granted"), view.evidence)
            self._served.update(ready)
            yield part_of(self._plan, ready)
        finally:
            remove_containers(list(seats.values()), self._slurm)

    def _conclude(self, host: str, finding: Finding, evidence: str | None) -> None:
        """The host is waited for no longer."""
        self._unserved.pop(host, None)
        self._ledger.add([result_of(finding, _CHECK, PREFLIGHT, (host,), evidence=evidence)])


def _forms_of(name: str) -> tuple[str, str]:
    return name, name.partition(".")[0]


def _next_batch(
    waiting: Sequence[SlurmNode], partners: Sequence[str], size: int, seconds: float
) -> Request:
    """Whichever come free first among the next few, so that one long job holds up no others."""
    names = [node.name for node in waiting]
    size = min(size, waiting[0].max_nodes or size)
    if len(names) == 1:  # it is tested with one that has had its turn
        among = list(dict.fromkeys([*names, *partners]))
        count = min(2, len(among), size)
        return Request(among, count, count, seconds, needed=names)
    among = names[: size * _BATCHES_IN_VIEW]
    least = size if len(names) >= 2 * size else min(2, size)
    return Request(among, least, min(size, len(among)), seconds)
