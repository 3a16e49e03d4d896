"""Reads runs from files, folders and stdin, however they were saved, without holding them whole."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from fabverify.documents.files import is_present
from fabverify.model.errors import InputError, Origin
from fabverify.model.units import MIB, format_size
from fabverify.nccl.json_reader import OPENING, read_json_and_text
from fabverify.nccl.lines import MAX_LINE
from fabverify.nccl.reader import read_runs
from fabverify.nccl.runs import NcclRun

STDIN = "-"
MAX_JSON = 64 * MIB
_OPENING_LINES = 4  # of JSON that was indented
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True, slots=True)
class Source:
    """One argument's file. One that was only found in a folder may hold anything."""

    path: str
    is_named: bool = True

    @property
    def name(self) -> str:
        return "stdin" if self.path == STDIN else self.path


def sources_of(arguments: Sequence[str]) -> list[Source]:
    sources: dict[Path, Source] = {}
    for argument in arguments:
        path = Path(argument)
        if argument != STDIN and not is_present(path):
            raise InputError(Origin(argument), "no such file")
        if argument != STDIN and path.is_dir():
            for file in sorted(file for file in path.rglob("*") if file.is_file()):
                sources.setdefault(file.resolve(), Source(str(file), is_named=False))
        else:
            sources[path.resolve()] = Source(argument)
    return list(sources.values())


def runs_in(source: Source) -> Iterator[NcclRun]:
    try:
        with _opened(source) as file:
            lines = _lines(file)
            opening: list[str] = []
            yield from read_runs(_until_json(lines, opening))
            if opening:
                yield from read_json_and_text(_whole(chain(opening, lines), source))
    except (OSError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(Origin(source.name), f"cannot read it: {cause}") from None


@contextmanager
def _opened(source: Source) -> Iterator[TextIO]:
    with ExitStack() as stack:
        name = sys.stdin.fileno() if source.path == STDIN else source.path
        raw = stack.enter_context(io.BufferedReader(io.FileIO(name, closefd=name == source.path)))
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
        try:
            is_utf16 = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        except EOFError:
            raise InputError(Origin(source.name), "the gzip file is cut off at its start") from None
        encoding = "utf-16" if is_utf16 else "utf-8-sig"
        yield stack.enter_context(io.TextIOWrapper(data, encoding, errors="replace"))


def _lines(file: TextIO) -> Iterator[str]:
    """An endless line comes in pieces."""
    try:
        while line := file.readline(MAX_LINE):
            yield line
    except EOFError:
        return  # a gzip file that is cut off reads as a log that is


def _until_json(lines: Iterator[str], opening: list[str]) -> Iterator[str]:
    """Ends where nccl-tests' JSON begins, and leaves in `opening` the lines that showed it."""
    for line in lines:
        if "{" not in line:
            yield line
            continue
        held = [line, *islice(lines, _OPENING_LINES if line.rstrip().endswith("{") else 0)]
        if OPENING.search("".join(held)):
            opening += held
            return
        yield from held


def _whole(lines: Iterator[str], source: Source) -> str:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_JSON:
            raise InputError(Origin(source.name), f"JSON larger than {format_size(MAX_JSON)}")
    return text.getvalue()
