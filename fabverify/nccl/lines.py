"""Separates NCCL's log records from the rest of a job's output.

nccl-tests prints a row in pieces, with collectives running in between, so a record can land in the
middle of a row, with its host name glued to a number.
"""

import re
from collections.abc import Container
from dataclasses import dataclass

_LAUNCHER_PREFIX = re.compile(r"\[[^]]{1,80}\]<std(?:out|err)>: ?|\s*\d{1,6}: ")
_LEVEL = re.compile(r"NCCL (INFO|WARN) ?")
_PROCESS = re.compile(r":\d{1,8}:\d{1,8} \[-?\d{1,4}\] ")
_WORD_AT_END = re.compile(r"[\w.-]*$")
_LEADING_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]\d\d)?")
_TIMESTAMP = re.compile(r"\[\d{4}-\d\d-\d\d[^]]{0,30}\] $")


@dataclass(frozen=True, slots=True)
class Record:
    host: str | None
    is_warning: bool
    message: str


def without_prefix(line: str) -> str:
    prefix = _LAUNCHER_PREFIX.match(line)
    return line[prefix.end() :] if prefix else line


def split_record(line: str, hosts: Container[str]) -> tuple[str, Record | None]:
    """The text before the log record on this line, and the record if there is one."""
    level = _LEVEL.search(line)
    if not level:
        return line, None
    host, before = None, ""
    if process := _PROCESS.search(line, 0, level.start()):
        before, host = split_host(line[: process.start()], hosts)
    return _TIMESTAMP.sub("", before), Record(host, level[1] == "WARN", line[level.end() :])


def split_host(text: str, hosts: Container[str]) -> tuple[str, str | None]:
    """Takes the host name off the end of `text`."""
    ending = _WORD_AT_END.search(text[-100:])
    word = ending[0] if ending else ""
    host = word
    if word not in hosts and text[: -len(word) or None].strip():
        known = (word[start:] for start in range(1, len(word)) if word[start:] in hosts)
        number = _LEADING_NUMBER.match(word)
        host = next(known, word[number.end() :] if number else word)
    return text[: len(text) - len(host)], host or None
