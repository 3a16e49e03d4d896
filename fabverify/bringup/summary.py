"""What `apply` prints: each distinct change or finding once, with the hosts that have it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from rich.text import Text

from fabverify.bringup.outcome import Edit, Outcome, Proposal
from fabverify.model.hostlist import fold
from fabverify.model.results import Finding, Result
from fabverify.model.text import counted, printable

Thing = TypeVar("Thing", bound=Hashable)

_INDENT = " " * 8
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def proposal_lines(proposal: Proposal) -> Iterator[Text]:
    """Lines of Text, never markup, since much of it comes from the nodes."""
    folded = _folded(_pairs(proposal.edits))
    tasks = {task: rank for rank, task in enumerate(_task_order(proposal.edits.values()))}
    # Within a task, an edit goes after all that comes before it on any host.
    places: dict[Edit, int] = {}
    for own in proposal.edits.values():
        for _, of_task in groupby(own, lambda edit: edit.task):
            places |= {edit: max(place, places.get(edit, 0)) for place, edit in enumerate(of_task)}
    last_task = None
    for edit in sorted(folded, key=lambda edit: (tasks[edit.task], places[edit])):
        if edit.task != last_task:
            last_task = edit.task
            yield from (Text(), Text(printable(edit.task), "bold"))
        yield Text.assemble("  ", (folded[edit], "bold"), f"  {edit.summary}")
        for line in edit.diff.splitlines():
            yield Text(f"    {line}", _DIFF_STYLES.get(line[:1], ""))
    yield Text()
    yield from _findings("LEFT", "bold yellow", proposal.left_alone)
    changes = counted(sum(map(len, proposal.edits.values())), "change")
    ready = counted(proposal.nodes - len(proposal.left_alone), "node")
    others = f"; {len(proposal.left_alone)} left alone" if proposal.left_alone else ""
    if proposal.edits:
        yield Text(f"{changes} to make on {len(proposal.edits)} of {ready}{others}.")
    else:
        yield Text(f"Nothing to change on {ready}{others}.")


def outcome_lines(outcome: Outcome) -> Iterator[Text]:
    yield from _findings("FAILED", "bold red", outcome.failed)
    yield from _findings("LEFT", "bold yellow", outcome.left_alone)
    if outcome.under_way:
        doubt = (
            "interrupted half way; run it again, and see whether a service still needs a restart"
        )
        yield _line("CUT", "bold red", fold(outcome.under_way), doubt)
    if outcome.not_reached:
        why = "it was interrupted" if outcome.signal else "an earlier batch failed"
        yield _line("LEFT", "bold yellow", fold(outcome.not_reached), f"not begun, as {why}")
    yield from _results("FIXED", "bold green", outcome.fixed)
    for status in ("fail", "error", "warn"):
        alike = [result for result in outcome.remaining if result.status == status]
        yield from _results(
            status.upper(), "bold yellow" if status == "warn" else "bold red", alike
        )
    notes = ((host, edit.note) for host, edit in _pairs(outcome.made) if edit.note)
    for note, hosts in _folded(notes).items():
        yield _line("NOTE", "bold cyan", hosts, note)
    if outcome.proposal.edits:
        changes = counted(sum(map(len, outcome.made.values())), "change")
        yield Text(f"{changes} made on {counted(len(outcome.made), 'node')}.", "bold")


def _task_order(lists: Iterable[Sequence[Edit]]) -> list[str]:
    """The playbook's order, put together from each host's part of it."""
    order: list[str] = []
    for tasks in dict.fromkeys(tuple(edit.task for edit in edits) for edits in lists):
        place = len(order)
        for task in reversed(tasks):
            if task not in order:
                order.insert(place, task)
            place = order.index(task)
    return order


def _pairs(edits: Mapping[str, Sequence[Edit]]) -> Iterator[tuple[str, Edit]]:
    return ((host, edit) for host, own in edits.items() for edit in own)


def _folded(pairs: Iterable[tuple[str, Thing]]) -> dict[Thing, str]:
    holders: dict[Thing, list[str]] = {}
    for host, thing in pairs:
        holders.setdefault(thing, []).append(host)
    return {thing: printable(fold(hosts)) for thing, hosts in holders.items()}


def _findings(label: str, style: str, findings: Mapping[str, Finding]) -> Iterator[Text]:
    for finding, hosts in _folded(findings.items()).items():
        yield _line(label, style, hosts, finding.message)
        if finding.remedy:
            yield Text(f"{_INDENT}fix: {finding.remedy}", "cyan")


def _results(label: str, style: str, results: Iterable[Result]) -> Iterator[Text]:
    is_fixed = label == "FIXED"
    was = "before, " if is_fixed else ""
    pairs = (
        (r.hosts[0], (" ".join(filter(None, (r.check, r.item))), r.message, r.remedy))
        for r in results
    )
    for (subject, message, remedy), hosts in _folded(pairs).items():
        yield _line(label, style, hosts, f"{subject}: {was}{message}")
        if remedy and not is_fixed:
            yield Text(f"{_INDENT}fix: {remedy}", "cyan")


def _line(label: str, style: str, hosts: str, text: str) -> Text:
    return Text.assemble((label.ljust(len(_INDENT)), style), (hosts, "bold"), f"  {text}")
