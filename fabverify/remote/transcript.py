"""Reads a script's output to its end, within a deadline and a size limit."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from fabverify.model.text import excerpt
from fabverify.model.units import format_size
from fabverify.remote.script import Reply, Script
from fabverify.remote.session import Session, Trouble

_Chunks = queue.SimpleQueue[tuple[int, bytes]]
_LOOK_AT_NODE = "Log in and look for a hung mount, a stuck login script or a kernel crash."


@dataclass(frozen=True, slots=True)
class Transcript:
    replies: Mapping[str, Reply]
    stderr: str = ""
    seconds: float = 0.0
    trouble: Trouble | None = None
    started: float = 0.0  # the controller's time of day, as the script was sent

    def reply(self, step: str) -> Reply:
        """A step that never began reads as one that never ended."""
        return self.replies.get(step, Reply("", None))


def read_transcript(session: Session, script: Script, max_bytes: int) -> Transcript:
    began, started = time.monotonic(), time.time()
    streams = (bytearray(), bytearray())
    trouble = _drain(session, script, streams, max_bytes)
    stdout, stderr = (stream.decode(errors="replace") for stream in streams)
    stderr = stderr.replace(script.last_line, "")
    if not trouble and script.last_line not in stdout:
        trouble = _cut_off(stdout, stderr, script)
    return Transcript(script.replies(stdout), stderr, time.monotonic() - began, trouble, started)


def _drain(
    session: Session, script: Script, streams: tuple[bytearray, bytearray], max_bytes: int
) -> Trouble | None:
    """Stops at the last line, not at EOF: an unkillable probe can hold the streams open."""
    chunks: _Chunks = queue.SimpleQueue()
    for index, read in enumerate((session.read_stdout, session.read_stderr)):
        threading.Thread(target=_pump, args=(read, index, chunks), daemon=True).start()
    deadline = time.monotonic() + script.deadline
    last_line = script.last_line.encode()
    unfinished = {0, 1}
    while unfinished:
        patience = min(script.longest_silence, deadline - time.monotonic())
        try:
            index, chunk = chunks.get(timeout=max(patience, 0))
        except queue.Empty:
            return Trouble("it stopped answering after the login", _LOOK_AT_NODE)
        streams[index].extend(chunk)
        if not chunk or last_line in streams[index][-len(chunk) - len(last_line) :]:
            unfinished.discard(index)
        if sum(map(len, streams)) > max_bytes:
            message = f"it printed more than {format_size(max_bytes)}"
            return Trouble(message, "The evidence shows which command floods its output.")
    return None


def _pump(read: Callable[[], bytes], index: int, chunks: _Chunks) -> None:
    with suppress(OSError, EOFError):
        while chunk := read():
            chunks.put((index, chunk))
    chunks.put((index, b""))


def _cut_off(stdout: str, stderr: str, script: Script) -> Trouble:
    if script.marker in stdout:
        return Trouble("the connection ended in the middle of its reply", _LOOK_AT_NODE)
    said = excerpt((stderr.strip() or stdout.strip())[-200:]) or "no output"
    return Trouble(
        f"the login did not run the script: {said}",
        "The account needs a working shell, with sh and coreutils on its PATH.",
    )
