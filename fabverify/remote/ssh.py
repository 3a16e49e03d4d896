"""The SSH transport.

fabric resolves ~/.ssh/config and opens the connection. The script runs on a raw channel, since
`Connection.run` polls, buffers in quadratic time and leaves remote processes behind.
"""

import logging
import math
import random
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import fabric
import paramiko

from fabverify.documents.files import user_path
from fabverify.model.errors import InputError, Origin
from fabverify.model.target import Target
from fabverify.remote.host_keys import HostKeyCheck
from fabverify.remote.known_hosts import KnownHosts, entry_name
from fabverify.remote.login import Login
from fabverify.remote.session import CHUNK, UnreachableError

# Failures become results; paramiko would also print a traceback for each.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_SYSTEM_KNOWN_HOSTS = Path("/etc/ssh/ssh_known_hosts")
_ATTEMPTS = 3
_LOGIN_STEPS = 4  # TCP, key exchange, authentication, starting the shell
_CHECK_SSHD = "Check that the node is up and that its sshd answers: ssh -v HOST true"


class _Connection(fabric.Connection):  # type: ignore[misc]
    # Without this attribute the constructor writes to the shared Config, and threads collide.
    inline_ssh_env = None


class SshClient:
    """What all SSH sessions of a run share: the configuration and the known hosts."""

    def __init__(self, *, accept_new_host_keys: bool) -> None:
        self.accept_new_host_keys = accept_new_host_keys
        self._config = fabric.Config(lazy=True)
        self._known_hosts: dict[str, KnownHosts] = {}
        self._lock = threading.Lock()
        try:
            self._config.load_ssh_config()
        except (OSError, ValueError, paramiko.SSHException) as error:
            raise InputError(Origin("~/.ssh/config"), f"cannot read it: {error}") from None

    def connection(self, target: Target) -> _Connection:
        connection = _Connection(
            target.address,
            user=target.user,
            port=target.port,
            config=self._config,
            gateway=False,
            forward_agent=False,
            connect_timeout=math.ceil(target.timeout),
            connect_kwargs={"compress": False},  # fresh and not empty, or fabric shares its own
        )
        for option in ("ProxyJump", "ProxyCommand"):
            if (connection.ssh_config.get(option.lower()) or "none").lower() != "none":
                raise UnreachableError(
                    f"its SSH configuration has {option}, which is not supported",
                    "Run fabverify on the bastion.",
                )
        return connection

    def known_hosts(self, files: list[str]) -> KnownHosts:
        with self._lock:
            if files[0] not in self._known_hosts:
                paths = [user_path(file) for file in files]
                self._known_hosts[files[0]] = KnownHosts([*paths, _SYSTEM_KNOWN_HOSTS])
            return self._known_hosts[files[0]]


class SshSession:
    _channel: paramiko.Channel

    def __init__(self, client: SshClient, target: Target) -> None:
        self._client = client
        self._target = target
        self._socket: socket.socket | None = None
        self._connection: _Connection | None = None
        self._closed = False

    def start(self, script: bytes) -> None:
        # paramiko waits for ever on a frozen sshd; only closing the connection frees it.
        alarm = threading.Timer(_LOGIN_STEPS * self._target.timeout, self.close)
        alarm.daemon = True
        alarm.start()
        try:
            self._channel = self._log_in().open_session(timeout=self._target.timeout)
            self._channel.exec_command("sh -s")
            self._channel.sendall(script)
        except (paramiko.SSHException, OSError, EOFError) as error:
            cause = "no answer in time" if self._closed else error or "the connection was closed"
            raise UnreachableError(f"SSH started no shell: {cause}", _CHECK_SSHD) from None
        finally:
            alarm.cancel()

    def read_stdout(self) -> bytes:
        return self._channel.recv(CHUNK)

    def read_stderr(self) -> bytes:
        return self._channel.recv_stderr(CHUNK)

    def close(self) -> None:
        self._closed = True
        self._hang_up()

    def _hang_up(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._connection:
            self._connection.client.close()
        if self._socket:
            self._socket.close()

    def _log_in(self) -> paramiko.Transport:
        for attempt in range(1, _ATTEMPTS + 1):
            began = time.monotonic()
            try:
                return self._open()
            except (paramiko.SSHException, ConnectionError, EOFError) as error:
                self._hang_up()
                if time.monotonic() - began >= self._target.timeout:
                    raise UnreachableError("sshd did not answer in time", _CHECK_SSHD) from None
                # An sshd at its MaxStartups drops new connections at random.
                if attempt == _ATTEMPTS or self._closed:
                    raise UnreachableError(f"SSH handshake failed: {error}", _CHECK_SSHD) from None
                time.sleep(random.uniform(0.1, 0.5) * attempt)
        raise AssertionError("every attempt returns or raises")

    def _open(self) -> paramiko.Transport:
        target = self._target
        connection = self._connection = self._client.connection(target)
        options = connection.ssh_config
        configured = options.get("userknownhostsfile", "~/.ssh/known_hosts").split()
        host_keys = HostKeyCheck(
            self._client.known_hosts([target.known_hosts] if target.known_hosts else configured),
            options.get("hostkeyalias") or entry_name(connection.host, connection.port),
            accept_new=self._client.accept_new_host_keys,
        )
        key_files = [*filter(None, [target.key_file]), *options.get("identityfile", [])]
        self._socket = _dial(connection.host, connection.port, target.timeout)
        if self._closed:
            raise EOFError
        connection.client.set_missing_host_key_policy(host_keys)
        connection.connect_kwargs.update(
            sock=self._socket,
            banner_timeout=target.timeout,
            auth_timeout=target.timeout,
            transport_factory=host_keys.transport,
            auth_strategy=Login(connection.user, key_files, target.password),
        )
        connection.open()
        transport: paramiko.Transport = connection.transport
        return transport


def _dial(host: str, port: int, timeout: float) -> socket.socket:
    try:
        sock = socket.create_connection((host, port), timeout)
    except (socket.gaierror, UnicodeError):
        remedy = "Correct the name, or give the address in ansible_host."
        raise UnreachableError("its name does not resolve", remedy) from None
    except OSError as error:
        cause = error.strerror or f"no answer in {timeout:g} s"
        raise UnreachableError(f"cannot connect to port {port}: {cause}", _CHECK_SSHD) from None
    # paramiko leaves Nagle's algorithm on, which adds about 40 ms to every exchange.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
