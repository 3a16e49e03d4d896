"""Tells each culprit together with the finding that it rests on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fabverify.model.hostlist import fold
from fabverify.model.results import Culprit, Result
from fabverify.reports.entries import Entry
from fabverify.reports.wording import blame


def with_culprits(entries: Sequence[Entry], culprits: Iterable[Culprit]) -> list[Entry]:
    """Most culprits quote one finding, and are told with it. The others get an entry."""
    failures: defaultdict[str | None, list[tuple[int, Result]]] = defaultdict(list)
    for index, entry in enumerate(entries):
        for result in entry.results if entry.status == "fail" else ():
            # What is found at a node's NIC can be the fault of the switch at the other end.
            for host in {None, *result.hosts, *(result.far_end or "").split()[:1]}:
                failures[host].append((index, result))
    quoting: defaultdict[int, list[Culprit]] = defaultdict(list)
    others = []
    for culprit in culprits:
        # A link has no hosts of its own.
        related = [each for host in culprit.hosts or (None,) for each in failures[host]]
        quoted = {index for index, result in related if _is_quoted(result, culprit)}
        for index in quoted:
            quoting[index].append(culprit)
        if not quoted:
            others.append(_of_culprit(culprit, [entries[i] for i, _ in related if culprit.hosts]))
    return [*(_blamed(entry, quoting[index]) for index, entry in enumerate(entries)), *others]


def _is_quoted(result: Result, culprit: Culprit) -> bool:
    is_its_item = culprit.kind != "nic" or result.item in (None, culprit.item)
    return is_its_item and bool(result.message) and result.message in culprit.cause


def _blamed(entry: Entry, culprits: Sequence[Culprit]) -> Entry:
    if not culprits:
        return entry
    first = culprits[0]
    place = f" at {first.item}" if first.kind == "link" and not first.hosts else ""
    remedy = first.remedy or entry.remedy
    entry = replace(entry, subject=entry.subject + place, remedy=remedy, blame=blame(first))
    if len(culprits) > 1:
        return entry
    # A cause runs from the symptoms, through the finding, to hints. The finding is told first.
    quoted = next(result for result in entry.results if _is_quoted(result, first))
    before, _, after = first.cause.partition(quoted.message)
    symptoms = before.rstrip().removesuffix(quoted.item or "").strip(" ;:")
    hints = "".join(after.partition("; ")[1:]) if first.hosts else ""
    return replace(entry, message=entry.message + hints, symptoms=symptoms or None)


def _of_culprit(culprit: Culprit, related: Sequence[Entry]) -> Entry:
    ages = [entry.age for entry in related if entry.age]
    return Entry(
        status="fail",
        hosts=fold(culprit.hosts),
        subject=" ".join(filter(None, (culprit.kind, culprit.item))),
        message=culprit.cause,
        remedy=culprit.remedy,
        evidence=next((entry.evidence for entry in related), None),
        age=min(ages, default=None),  # "new" sorts before any "since"
        blame=blame(culprit),
    )
