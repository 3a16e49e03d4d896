"""Resolves the playbook against the inventory, so that bad input is found before any login."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from fabverify.checks.catalog import SITE, checks_matching, ids_matching
from fabverify.checks.check import Check
from fabverify.checks.command import command_check
from fabverify.checks.reference import reference
from fabverify.documents.schema import AnySchema, validate
from fabverify.documents.values import origin_within
from fabverify.documents.variables import Variable, Variables
from fabverify.inventory.connection import ignored_ssh_arguments
from fabverify.inventory.listing import secrets_in
from fabverify.inventory.nodes import Node, unread_files
from fabverify.inventory.patterns import select
from fabverify.inventory.store import HostVars
from fabverify.model.errors import InputError, Origin, suggestion
from fabverify.model.secrets import is_secret_name
from fabverify.model.text import words_in
from fabverify.playbook.modules import Command, Nccl, Perftest
from fabverify.playbook.plays import Play, Task
from fabverify.playbook.reader import find_playbook, read_playbook
from fabverify.runner.fabric.plan import FabricPlanner, FabricTask
from fabverify.runner.options import RunOptions
from fabverify.runner.site import read_site
from fabverify.stages.stage import Stage

_SPECIAL_TAGS = {"all", "always", "never", "tagged", "untagged"}


@dataclass(frozen=True, slots=True)
class PlannedTask:
    name: str
    action: tuple[Check, ...] | Stage | FabricTask
    hosts: tuple[str, ...]
    becomes: bool = False
    elsewhere: int = 0  # how many more hosts it has outside this turn


@dataclass(frozen=True, slots=True)
class PlannedPlay:
    nodes: tuple[Node, ...]
    tasks: tuple[PlannedTask, ...]
    elsewhere: int = 0  # how many more nodes it has outside this turn


@dataclass(frozen=True, slots=True)
class Plan:
    plays: tuple[PlannedPlay, ...] = ()
    secrets: frozenset[str] = frozenset()
    notices: tuple[str, ...] = ()

    @property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for play in self.plays for node in play.nodes}

    @property
    def tasks(self) -> list[PlannedTask]:
        return [task for play in self.plays for task in play.tasks]

    @property
    def required_nodes(self) -> int:
        """How many must get their benchmarks. It is 0 only if the plan has none."""
        nodes = self.nodes
        due = {host for task in self.tasks if isinstance(task.action, Stage) for host in task.hosts}
        share = max((nodes[host].settings.min_coverage for host in due), default=0)
        # Rounding first keeps 0.7 * 10 from becoming 8.
        return max(1, math.ceil(round(share * len(due), 6))) if due else 0


def make_plan(options: RunOptions) -> Plan:
    site, plays = read_site(options), read_playbook(find_playbook(options.playbook))
    refuse_unknown_tags(options, plays)
    planned = []
    secrets: set[str] = set()
    notices = dict.fromkeys(site.secrets_on_command_line())
    tests: Counter[tuple[str, str]] = Counter()
    for play in plays:
        hostvars = site.hostvars(play.variables)
        pattern = ",".join(texts_of(play.hosts, hostvars[site.hosts[0]]))
        chosen = [task for task in play.tasks if task.is_chosen(options.tags, options.skip_tags)]
        hosts = select(site.inventory, pattern, play.hosts.origin)
        nodes = site.nodes(hostvars, hosts, may_become=any(task.become for task in chosen))
        if any(task.become and task.module == "check" for task in chosen):
            # The checks of a play share one survey.
            nodes = [replace(node, become=replace(node.become, enabled=True)) for node in nodes]
        for node in nodes:
            _refuse_unknown_checks(node, hostvars[node.name])
            secrets.update(secrets_in(hostvars[node.name]))
            notices |= dict.fromkeys(ignored_ssh_arguments(hostvars[node.name]))
            notices |= dict.fromkeys(unread_files(hostvars[node.name]))
            notices |= dict.fromkeys(_secrets_in_jobs(node))
        fabric = FabricPlanner(site, play.variables, hosts, nodes)
        secrets.update(fabric.secrets())
        if nodes or fabric.switch_names:
            tasks = _tasks(chosen, [node.name for node in nodes], hostvars, tests, fabric)
            planned.append(PlannedPlay(tuple(nodes), tuple(tasks)))
    if not planned:
        raise InputError(plays[0].hosts.origin, "no GPU node matches the plays' hosts and --limit")
    return Plan(tuple(planned), frozenset(secrets), tuple(notices))


def refuse_unknown_tags(options: RunOptions, plays: Iterable[Play]) -> None:
    """A mistyped tag would quietly leave checks out."""
    known = {tag for play in plays for task in play.tasks for tag in task.tags}
    for tag in sorted(options.tags - known - _SPECIAL_TAGS):
        raise InputError(Origin("--tags"), f"no task has the tag {tag}{suggestion(tag, known)}")


def _secrets_in_jobs(node: Node) -> Iterator[str]:
    for name in filter(is_secret_name, node.settings.nccl_env):
        yield (
            f"fabverify_nccl_env puts {name} in the nodes' process lists; "
            "export it from a file that fabverify_prologue reads instead"
        )


def _refuse_unknown_checks(node: Node, variables: Variables) -> None:
    """A mistyped id would quietly change nothing."""
    named = {
        "fabverify_checks": tuple(node.settings.checks.severities),
        "fabverify_waivers": tuple(waiver.check for waiver in node.settings.waivers),
    }
    for variable, ids in named.items():
        if cause := _unknown_among(ids, are_globs=variable == "fabverify_waivers"):
            raise InputError(variables.layer[variable].origin, f"{variable}: {cause}")


@cache
def _unknown_among(ids: tuple[str, ...], *, are_globs: bool) -> str | None:
    if not are_globs and (globs := [each for each in ids if re.search(r"[*?[]", each)]):
        return f"{globs[0]} is a glob; name each check"
    # A site's own check may belong to another playbook than this run's.
    built_in = [each for each in ids if not each.startswith(SITE)]
    try:
        ids_matching(built_in, (entry.id for entry in reference()))
    except ValueError as error:
        return str(error)
    return None


def _tasks(
    tasks: Iterable[Task],
    hosts: Sequence[str],
    hostvars: HostVars,
    tests: Counter[tuple[str, str]],
    fabric: FabricPlanner,
) -> Iterator[PlannedTask]:
    for task in tasks:
        chosen = [
            host
            for host in hosts
            if all(hostvars[host].holds(when.value, when.origin) for when in task.conditions)
        ]
        if task.module == "check":
            yield from _check_tasks(task, chosen, hostvars)
            if of_fabric := fabric.task(task, chosen):
                yield PlannedTask(task.name, *of_fabric)
        elif task.module == "command":
            yield from _command_tasks(task, chosen, hostvars, tests)
        else:
            yield from _benchmark_tasks(task, chosen, hostvars, tests)


def _check_tasks(task: Task, hosts: Sequence[str], hostvars: HostVars) -> Iterator[PlannedTask]:
    by_patterns: dict[tuple[str, ...], list[str]] = {}
    for host in hosts:
        patterns = words_in(texts_of(task.arguments, hostvars[host]))
        by_patterns.setdefault(patterns, []).append(host)
    for patterns, alike in by_patterns.items():
        try:
            yield PlannedTask(task.name, checks_matching(patterns), tuple(alike))
        except ValueError as error:
            raise InputError(task.arguments.origin, str(error)) from None


def _by_arguments(
    schema: type[AnySchema], task: Task, hosts: Sequence[str], hostvars: HostVars
) -> Iterator[tuple[AnySchema, list[str]]]:
    """Hosts for which the arguments come out differently run apart."""
    written = task.arguments
    locate = partial(origin_within, written.value, fallback=written.origin)
    by_arguments: dict[str, tuple[object, list[str]]] = {}
    for host in hosts:
        arguments = hostvars[host].render(written.value, written.origin)
        by_arguments.setdefault(repr(arguments), (arguments, []))[1].append(host)
    for arguments, alike in by_arguments.values():
        yield validate(schema, {} if arguments is None else arguments, locate), alike


def _command_tasks(
    task: Task, hosts: Sequence[str], hostvars: HostVars, tests: Counter[tuple[str, str]]
) -> Iterator[PlannedTask]:
    slug = "-".join(re.findall(r"[a-z0-9]+", task.name.lower()))[:60] or "command"
    tests[SITE, slug] += 1
    repeat = tests[SITE, slug]
    default_id = SITE + (slug if repeat == 1 else f"{slug}-{repeat}")
    for command, alike in _by_arguments(Command, task, hosts, hostvars):
        if command.as_job and task.become:
            raise InputError(task.arguments.origin, "as_job and become exclude each other")
        check = command_check(command.id or default_id, command, as_root=task.become)
        yield PlannedTask(task.name, (check,), tuple(alike), task.become)


def _benchmark_tasks(
    task: Task, hosts: Sequence[str], hostvars: HostVars, tests: Counter[tuple[str, str]]
) -> Iterator[PlannedTask]:
    for name, benchmark, alike in _benchmarks(task, hosts, hostvars):
        if benchmark.scope != "node" and len(alike) == 1 < len(hosts):
            cause = f"these arguments are {alike[0]}'s alone, which leaves it no partner"
            raise InputError(task.arguments.origin, f"{cause}; use fabverify_nccl_env for one host")
        tests[benchmark.scope, benchmark.label] += 1
        repeat = tests[benchmark.scope, benchmark.label]
        test = benchmark.label if repeat == 1 else f"{benchmark.label}-{repeat}"
        yield PlannedTask(name, Stage(test, benchmark), tuple(alike))


def _benchmarks(
    task: Task, hosts: Sequence[str], hostvars: HostVars
) -> Iterator[tuple[str, Nccl | Perftest, list[str]]]:
    """A task with several collectives is one benchmark for each."""
    if task.module == "perftest":
        for perftest, alike in _by_arguments(Perftest, task, hosts, hostvars):
            yield task.name, perftest, alike
        return
    for sweep, alike in _by_arguments(Nccl, task, hosts, hostvars):
        for collective in sweep.collectives:
            name = f"{task.name}: {collective}" if len(sweep.collectives) > 1 else task.name
            yield name, sweep.model_copy(update={"collectives": (collective,)}), alike


def texts_of(field: Variable, variables: Variables) -> list[str]:
    value = variables.render(field.value, field.origin)
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(item, str | int) and item != "" for item in values):
        raise InputError(field.origin, "expected a name or a list of names")
    return [str(item) for item in values]
