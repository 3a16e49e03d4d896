"""Host key verification, which fabric by itself does not do."""

import socket
from typing import Any

import paramiko

from fabverify.remote.known_hosts import HostKey, KnownHosts
from fabverify.remote.session import UnreachableError


class HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """The client is given no keys of its own, so paramiko brings every host key here."""

    def __init__(self, known_hosts: KnownHosts, name: str, *, accept_new: bool) -> None:
        self._known_hosts = known_hosts
        self._name = name
        self._accept_new = accept_new
        self._expected = known_hosts.keys_of(name)

    def transport(self, sock: socket.socket, **options: Any) -> paramiko.Transport:
        """Asks first for the kinds of key on file; another kind would look like a changed key."""
        transport = paramiko.Transport(sock, **options)
        on_file = {key.kind for key in self._expected}
        if "ssh-rsa" in on_file:
            on_file |= {"rsa-sha2-512", "rsa-sha2-256"}
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in on_file)
        return transport

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        offered, file = HostKey(key.get_name(), key.get_base64()), self._known_hosts.file
        if offered in self._known_hosts.revoked:
            raise UnreachableError("its host key is revoked", "Give the host a new key.")
        if offered in self._expected:
            return
        if not self._expected and not self._accept_new:
            raise UnreachableError(
                f"its host key is not in {file}",
                "On a first visit, run with --accept-new-host-keys.",
            )
        if self._expected or not self._learn(offered):
            raise UnreachableError(
                "its host key has changed",
                f"If it was reinstalled, remove the old key: ssh-keygen -f {file} -R HOST",
            )

    def _learn(self, key: HostKey) -> bool:
        try:
            return self._known_hosts.learn(self._name, key)
        except OSError as error:
            raise UnreachableError(
                f"cannot save its host key in {self._known_hosts.file}: {error.strerror}",
                "Point fabverify_known_hosts at a file that you can write.",
            ) from None
