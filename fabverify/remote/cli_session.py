"""Commands for a switch, whose CLI is no POSIX shell: one login, and a channel for each command.

No terminal is asked for, which keeps prompts, echoes and most pagers away.
"""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import paramiko

from fabverify.model.target import Target
from fabverify.model.text import excerpt
from fabverify.model.units import MIB, format_size
from fabverify.remote.script import Reply, Step
from fabverify.remote.session import CHUNK, Trouble, UnreachableError
from fabverify.remote.ssh import SshClient, SshSession
from fabverify.remote.transcript import Transcript

MAX_REPLY_BYTES = 32 * MIB

_LOGIN_STEPS = 4
_BY_HAND = "Try it by hand: ssh -v SWITCH 'show version'"


class CliSession(SshSession):
    _is_overdue = False

    def run(self, steps: Sequence[Step]) -> Transcript:
        """Never raises. What was said before any trouble is kept."""
        began, replies, trouble = time.monotonic(), {}, None
        doing = "the login"
        try:
            with closing(self):
                route = self._client.route(self._target)
                with self._within(_LOGIN_STEPS * route.timeout * len([*route.hops])):
                    transport = self._log_in()
                for step in steps:
                    doing = f"`{excerpt(step.command)}`"
                    with self._within(step.deadline):
                        replies[step.name] = _execute(transport, step.command)
        except UnreachableError as error:
            trouble = error.trouble
        except Exception as error:  # whatever one switch provokes must not cost the others
            cause = "no answer in time" if self._is_overdue else str(error) or repr(error)
            trouble = Trouble(f"{doing} did not finish: {excerpt(cause)}", _BY_HAND)
        return Transcript(replies, "", time.monotonic() - began, trouble)

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        """paramiko waits for ever on a frozen peer, or a pager; only hanging up frees it."""

        def hang_up() -> None:
            self._is_overdue = True
            self.close()

        alarm = threading.Timer(seconds, hang_up)
        alarm.daemon = True
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()


def _execute(transport: paramiko.Transport, command: str) -> Reply:
    channel = transport.open_session()
    channel.set_combine_stderr(True)
    # A quick switch may close the channel before paramiko has seen that the command was accepted.
    with suppress(paramiko.SSHException):
        channel.exec_command(command)
    output = bytearray()
    while chunk := channel.recv(CHUNK):
        output += chunk
        if len(output) > MAX_REPLY_BYTES:
            raise OSError(f"it printed more than {format_size(MAX_REPLY_BYTES)}")
    status = channel.recv_exit_status()
    if status < 0 and not transport.is_active():
        raise EOFError("the connection was closed")
    channel.close()
    return Reply(output.decode(errors="replace"), max(status, 0))  # some switches send no status


def run_on_switches(
    client: SshClient, work: Sequence[tuple[Target, Sequence[Step]]], width: int
) -> Iterator[tuple[int, Transcript]]:
    """Each position in `work` and its transcript, as they end, `width` at a time."""
    sessions = [CliSession(client, target) for target, _ in work]
    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    ended: queue.SimpleQueue[tuple[int, Transcript]] = queue.SimpleQueue()
    stopped = threading.Event()
    for index in range(len(work)):
        waiting.put(index)

    def worker() -> None:
        with suppress(queue.Empty):
            while not stopped.is_set():
                index = waiting.get_nowait()
                ended.put((index, sessions[index].run(work[index][1])))

    # Daemon threads, unlike an executor's, cannot hold up the exit after Ctrl-C.
    for _ in range(min(width, len(work))):
        threading.Thread(target=worker, daemon=True).start()
    try:
        left = len(work)
        while left:
            with suppress(queue.Empty):  # a signal is handled only when this thread wakes
                yield ended.get(timeout=0.5)
                left -= 1
    finally:
        stopped.set()
        for session in sessions:
            session.close()
