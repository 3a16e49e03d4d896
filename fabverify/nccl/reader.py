"""Reads a job's output, line by line, into a run."""

import re
from collections import defaultdict
from collections.abc import Iterable

from fabverify.model.benchmarks import Row
from fabverify.model.text import excerpt, printable
from fabverify.nccl.host_log import HostLogBuilder
from fabverify.nccl.lines import Record, split_host, split_record, without_prefix
from fabverify.nccl.runs import NcclRun, Problem, Rank
from fabverify.nccl.signatures import error_signature
from fabverify.nccl.table import ROW_START, Layout, parse_row

_MAX_LINE = 4096
_MAX_PROBLEMS = 50
_NUMBER = r"(\d+(?:\.\d+)?(?:e[+-]\d+)?)"
_RANK = re.compile(r"#\s*Rank\s*(\d{1,9}) .*?\bon\s+(\S+) device\s+\d+ \[[^]]*\] ?(.*)")
_COLLECTIVE = re.compile(r"Collective test starting: (\w+?)_perf")
_FAILED_CHECKS = re.compile(r"Out of bounds values\s*: (\d{1,18}) (?:OK|FAILED)")
_AVERAGE = re.compile(rf"Avg bus bandwidth\s*: {_NUMBER}")
_TEST_FAILURE = re.compile(r": Test (?:NCCL failure|CUDA failure|timeout)")


def read_run(lines: Iterable[str]) -> NcclRun:
    reader = _RunReader()
    for line in lines:
        reader.add(line)
    return reader.build()


class _RunReader:
    def __init__(self) -> None:
        self._collective: str | None = None
        self._headers = 0
        self._ranks: list[Rank] = []
        self._hosts: set[str] = set()
        self._layout = Layout()
        self._rows: list[Row] = []
        self._open_row = ""
        self._failed_checks: int | None = None
        self._average: float | None = None
        self._logs: defaultdict[str, HostLogBuilder] = defaultdict(HostLogBuilder)
        self._problems: dict[str, Problem] = {}

    def add(self, line: str) -> None:
        text, record = split_record(without_prefix(printable(line[:_MAX_LINE])), self._hosts)
        if record:
            self._add_record(record)
            if self._open_row or ROW_START.match(text):
                self._open_row = (self._open_row + text)[:_MAX_LINE]
        elif failure := _TEST_FAILURE.search(text):
            before, host = split_host(text[: failure.start()], self._hosts)
            self._add_text(before)
            self._add_problem(text[failure.start() + 2 :], host)
        else:
            self._add_text(text)

    def _add_record(self, record: Record) -> None:
        if record.host:
            self._logs[record.host].add(record.message)
        if record.is_warning:
            self._add_problem(record.message, record.host)

    def _add_text(self, text: str) -> None:
        if self._open_row and not ROW_START.match(text) and "#" not in text:
            text, self._open_row = self._open_row + text, ""
        self._close_row()
        if ROW_START.match(text):
            self._add_row(text)
        elif "#" in text:
            self._add_comment(text)
        elif error_signature(text):
            self._add_problem(text, None)

    def _close_row(self) -> None:
        if self._open_row:
            self._add_row(self._open_row)
            self._open_row = ""

    def _add_row(self, text: str) -> None:
        if row := parse_row(text, self._layout):
            self._rows.append(row)

    def _add_comment(self, text: str) -> None:
        if match := _RANK.search(text):
            self._ranks.append(Rank(int(match[1]), match[2], match[3].strip()))
            self._hosts.add(match[2])
        elif "# nThread" in text:
            self._headers += 1
        elif "algbw" in text and "busbw" in text:
            self._layout = Layout.from_heading(text)
        elif match := _COLLECTIVE.search(text):
            self._collective = match[1]
        elif match := _FAILED_CHECKS.search(text):
            self._failed_checks = (self._failed_checks or 0) + int(match[1])
        elif match := _AVERAGE.search(text):
            self._average = float(match[1])

    def _add_problem(self, text: str, host: str | None) -> None:
        """Keeps one line of each known kind, and a bounded number of others."""
        signature = error_signature(text)
        kind = signature.name if signature else re.sub(r"\d+", "", text)
        if signature or len(self._problems) < _MAX_PROBLEMS:
            self._problems.setdefault(kind, Problem(excerpt(text), host, signature))

    def build(self) -> NcclRun:
        self._close_row()
        return NcclRun(
            collective=self._collective,
            headers=self._headers,
            ranks=tuple(self._ranks),
            rows=tuple(self._rows),
            failed_checks=self._failed_checks,
            avg_busbw=self._average,
            logs={host: builder.build() for host, builder in self._logs.items()},
            problems=tuple(self._problems.values()),
        )
