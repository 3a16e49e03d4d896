"""A bastion, and the tunnels through it."""

import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import paramiko

from fabverify.remote.carriers import Carrier, Proxy, tunnel
from fabverify.remote.link import Link, alarm
from fabverify.remote.route import Route
from fabverify.remote.session import Trouble, UnreachableError

_KEEPALIVE = 15  # seconds
_PATIENCE = 3  # timeouts, for the answer to a keepalive
_RETRY = 30  # seconds for which a failed jump host is not tried again

LogIn = Callable[[Link, Route], paramiko.Transport]


@dataclass
class JumpHost:
    """One login for all the nodes behind it, which its sshd's MaxStartups could not refuse."""

    route: Route
    link: Link = field(default_factory=Link)
    _transport: paramiko.Transport | None = None
    _has_master: bool | None = None
    _failure: tuple[float, Trouble] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def carrier(self, route: Route, log_in: LogIn) -> Carrier:
        with self._lock:
            if self._has_master is None:
                self._has_master = bool(self.route.master) and _is_logged_in(self.route.master)
            transport = None if self._has_master else self._connected(log_in)
        if transport:
            return tunnel(transport, route)
        forward = ["-oBatchMode=yes", "-W", f"[{route.host}]:{route.port}"]
        return Proxy(shlex.join(["ssh", *forward, *self.route.master]))

    def _connected(self, log_in: LogIn) -> paramiko.Transport:
        if self._transport and self._transport.is_active():
            return self._transport
        # Otherwise every node would wait for it in turn, and repeat a wrong password.
        if not self._failure or time.monotonic() > self._failure[0] + _RETRY:
            self.link.close()
            self.link = Link()
            try:
                transport = self._transport = log_in(self.link, self.route)
            except UnreachableError as error:
                self.link.close()
                self._failure = (time.monotonic(), error.trouble)
            else:
                watch = partial(_hang_up_if_frozen, self.link, transport, self.route)
                threading.Thread(target=watch, daemon=True).start()
                # paramiko can stall if a tunnel closes during a new key exchange that it began.
                # RFC 4344 allows AES 64 GiB under one key.
                transport.packetizer.REKEY_BYTES = 32 << 30
                return transport
        trouble = self._failure[1]
        remedy = f"Try the jump host by itself: ssh {self.route.login.user}@{self.route.alias} true"
        if "host key" in trouble.message or "host certificate" in trouble.message:
            remedy = trouble.remedy.replace("HOST", self.route.host)
        raise UnreachableError(f"the jump host {self.route.alias}: {trouble.message}", remedy)


def _hang_up_if_frozen(link: Link, transport: paramiko.Transport, route: Route) -> None:
    """Once its buffers were full, a frozen jump host would hold every node's thread for ever."""
    while True:
        transport.join(route.keepalive or _KEEPALIVE)
        if not transport.is_active():
            return
        with (
            alarm(_PATIENCE * route.timeout, link.close),
            suppress(paramiko.SSHException, OSError, EOFError),
        ):
            transport.global_request("keepalive@openssh.com")


def _is_logged_in(arguments: Iterable[str]) -> bool:
    """Whether the user has a ControlMaster there, which is the way past a one-time code."""
    quiet = subprocess.DEVNULL
    with suppress(OSError, subprocess.TimeoutExpired):
        check = ["ssh", "-O", "check", *arguments]
        return not subprocess.call(check, stdin=quiet, stdout=quiet, stderr=quiet, timeout=10)
    return False
