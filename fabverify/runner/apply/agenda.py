"""Resolves a bring-up playbook against the inventory, and then against what the nodes are."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fabverify.bringup.batches import batch_sizes
from fabverify.bringup.wishes import Scope, Wish
from fabverify.checks.catalog import checks_matching
from fabverify.checks.check import Check
from fabverify.documents.variables import Variable
from fabverify.inventory.listing import secrets_in
from fabverify.inventory.nodes import Node
from fabverify.inventory.patterns import select
from fabverify.model.errors import InputError, Origin
from fabverify.model.target import Target
from fabverify.model.text import words_in
from fabverify.playbook.plays import Play, Task
from fabverify.playbook.reader import find_playbook, read_playbook
from fabverify.runner.options import RunOptions
from fabverify.runner.plan import Plan, PlannedPlay
from fabverify.runner.planning import refuse_unknown_tags
from fabverify.runner.site import Site, read_site
from fabverify.runner.tasks import texts_of

Facts = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Act:
    """A play, with the nodes and the tasks that the command line leaves of it."""

    site: Site
    playbook: Path
    play: Play
    tasks: tuple[Task, ...]
    nodes: Mapping[str, Node]
    batch_sizes: tuple[int, ...]

    def wishes(self, host: str, facts: Facts) -> list[Wish]:
        scope = self._scope(host, facts)
        changing = [task for task in self.tasks if task.module != "check"]
        return [*scope.wishes(changing), *scope.wishes(self.play.handlers, are_handlers=True)]

    def checks(self, host: str, facts: Facts) -> Iterator[Check]:
        scope = self._scope(host, facts)
        for task in self.tasks:
            if task.module == "check" and scope.holds(task):
                texts = texts_of(task.arguments, scope.variables_with({}))
                try:
                    yield from checks_matching(words_in(texts))
                except ValueError as error:
                    raise InputError(task.arguments.origin, str(error)) from None

    def _scope(self, host: str, facts: Facts) -> Scope:
        own = {**self.play.variables, "node_facts": Variable(facts, Origin(host))}
        root = self.nodes[host].settings.root
        return Scope(self.playbook, root, lambda more: self.site.hostvars({**own, **more})[host])


@dataclass(frozen=True, slots=True)
class Agenda:
    acts: tuple[Act, ...]
    plan: Plan  # only its nodes and secrets, for the ledger


def make_agenda(options: RunOptions) -> Agenda:
    site, playbook = read_site(options), find_playbook(options.playbook)
    plays = read_playbook(playbook, may_change=True)
    refuse_unknown_tags(options, plays)
    acts = []
    secrets: set[str] = set()
    for play in plays:
        hostvars = site.hostvars(play.variables)
        anyone = hostvars[site.hosts[0]]
        hosts = select(site.inventory, ",".join(texts_of(play.hosts, anyone)), play.hosts.origin)
        tasks = tuple(t for t in play.tasks if t.is_chosen(options.tags, options.skip_tags))
        may_become = any(task.become for task in (*tasks, *play.handlers))
        nodes = {node.name: node for node in site.nodes(hostvars, hosts, may_become=may_become)}
        secrets.update(secret for host in nodes for secret in secrets_in(hostvars[host]))
        serial = play.serial or Variable(0, play.hosts.origin)
        try:
            sizes = batch_sizes(anyone.render(serial.value, serial.origin), len(nodes))
        except ValueError as error:
            raise InputError(serial.origin, str(error)) from None
        if nodes and tasks:
            acts.append(Act(site, playbook, play, tasks, nodes, tuple(sizes)))
    if not acts:
        raise InputError(
            plays[0].hosts.origin, "the hosts, --limit and the tags leave nothing to do"
        )
    _refuse_moved_nodes(acts)
    # A diff puts a sign before each line, so a key of several lines would not be recognised.
    secrets |= {line.strip() for secret in secrets for line in secret.splitlines()}
    planned = tuple(PlannedPlay(tuple(act.nodes.values()), ()) for act in acts)
    return Agenda(tuple(acts), Plan(planned, frozenset(secrets)))


def _refuse_moved_nodes(acts: Iterable[Act]) -> None:
    """A node is surveyed once, so every play must mean the same machine and root by its name."""
    places: dict[str, tuple[Target, str]] = {}
    for act in acts:
        for name, node in act.nodes.items():
            place = (node.target, node.settings.root)
            if places.setdefault(name, place) != place:
                cause = f"the plays differ on how to reach {name}, or on its fabverify_root"
                raise InputError(act.play.hosts.origin, cause)
