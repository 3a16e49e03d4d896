"""The transport for `ansible_connection: local`."""

import subprocess
from contextlib import suppress
from typing import IO

from fabverify.remote.session import CHUNK, UnreachableError


class LocalSession:
    _shell: subprocess.Popen[bytes] | None = None

    def start(self, script: bytes) -> None:
        pipe = subprocess.PIPE
        try:
            # Its own session keeps Ctrl-C from it: the script ends its children in order.
            self._shell = subprocess.Popen(
                ["sh", "-s"],
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
            assert self._shell.stdin
            self._shell.stdin.write(script)
        except OSError as error:
            raise UnreachableError(f"cannot run sh: {error.strerror}", "Check PATH.") from None

    def read_stdout(self) -> bytes:
        return _read(self._shell.stdout if self._shell else None)

    def read_stderr(self) -> bytes:
        return _read(self._shell.stderr if self._shell else None)

    def close(self) -> None:
        if self._shell and self._shell.stdin:
            self._shell.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._shell.wait(timeout=1)


def _read(pipe: IO[bytes] | None) -> bytes:
    assert pipe
    chunk = pipe.read(CHUNK)
    if not chunk:
        pipe.close()
    return chunk
