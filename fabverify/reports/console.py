"""The summary that ends a run: the verdict, each distinct finding once, what was not checked."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from fabverify.model.record import RunRecord, Verdict
from fabverify.model.results import Result, Status
from fabverify.model.text import printable
from fabverify.reports.digest import Entry, digest, every_entry, tally
from fabverify.reports.unverified import unverified

_MAX_FINDING_LINES = 28
_MAX_SKIPS = 5
_MAX_HOSTS_WIDTH = 200
_INDENT = " " * 6
_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold magenta", "warn": "bold yellow"}


def summary(record: RunRecord, width: int, *, everything: bool = False) -> list[Text]:
    """Lines of Text, never markup, since much of it comes from the nodes."""
    view = digest(record)
    style = _STYLES.get(record.verdict, _STYLES["error"])
    lines = [Text(view.headline, style), Text(view.tally)]
    if view.findings:
        lines += [Text(), *_findings(view.findings, width, everything)]
    if caveat := unverified(record.results):
        lines += [Text(), *_wrapped(caveat, width, "")]
    if view.not_checked:
        shown = view.not_checked if everything else view.not_checked[:_MAX_SKIPS]
        lines += [Text(), Text("Not checked", "bold")]
        for entry in shown:
            line = f"{_hosts(entry, everything)}  {entry.subject}: {entry.message}"
            lines += _wrapped(line, width, "  ")
        lines += _more(len(view.not_checked) - len(shown))
    return lines


def all_findings(title: str, results: Iterable[Result], width: int) -> list[Text]:
    blocks = (_block(entry, width, everything=False) for entry in every_entry(results))
    return [Text(printable(title), "bold"), *(line for block in blocks for line in block), Text()]


def verdict_line(verdict: Verdict, subject: str, counts: Counter[Status]) -> Text:
    style = _STYLES.get(verdict, _STYLES["error"])
    return Text.assemble((f"{verdict.upper()}: {subject}", style), f"; {tally(counts)}")


def _findings(entries: Sequence[Entry], width: int, everything: bool) -> list[Text]:
    lines: list[Text] = []
    for shown, entry in enumerate(entries):
        block = list(_block(entry, width, everything))
        if lines and not everything and len(lines) + len(block) > _MAX_FINDING_LINES:
            return [*lines, *_more(len(entries) - shown)]
        lines += block
    return lines


def _block(entry: Entry, width: int, everything: bool) -> Iterator[Text]:
    hosts = _hosts(entry, everything)
    heading = "  ".join(filter(None, (hosts, entry.subject)))
    first, *rest = _wrapped(f"{entry.status.upper():5} {heading}: {entry.message}", width, "")
    first.stylize(_STYLES.get(entry.status, "dim"), 0, len(_INDENT))
    first.stylize("bold", len(_INDENT), len(_INDENT) + len(hosts))
    yield from (first, *rest)
    for effect in entry.consequences:
        line = f"hence {effect.subject}: {effect.message}"
        yield from _wrapped(
            line
            if everything
            else textwrap.shorten(line, width - len(_INDENT), placeholder=" ..."),
            width,
        )
    if entry.remedy:
        yield from _wrapped(f"fix: {entry.remedy}", width, style="cyan")
    if everything and entry.evidence:
        yield from _wrapped(f"evidence: {entry.evidence}", width, style="dim")


def _wrapped(line: str, width: int, indent: str = _INDENT, style: str = "") -> list[Text]:
    # Host lists and paths stay whole, so that they can be copied.
    wrapper = textwrap.TextWrapper(
        width, indent, _INDENT, break_long_words=False, break_on_hyphens=False
    )
    return [Text(part, style) for part in wrapper.wrap(line)]


def _hosts(entry: Entry, everything: bool) -> str:
    return entry.hosts if everything else _cropped(entry.hosts, _MAX_HOSTS_WIDTH)


def _cropped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _more(count: int) -> list[Text]:
    return [Text(f"... and {count} more: see report.html, or run with -v")] if count else []
