"""Authentication by password, key file or agent."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache

import paramiko

from fabverify.documents.files import user_path
from fabverify.remote.session import UnreachableError

DEFAULT_KEY_FILES = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


@cache  # parsing an RSA key costs far more than a whole login
def _load_key(file: str) -> paramiko.PKey | str:
    """The key, or why it cannot be used."""
    try:
        return paramiko.PKey.from_path(user_path(file))
    except OSError as error:
        return f"{file}: {error.strerror}"
    except TypeError:
        return f"{file} is encrypted, so add it to ssh-agent"
    except Exception:  # each kind of key has exceptions of its own
        return f"{file} is not a usable private key"


@dataclass(frozen=True)
class Login:
    """A paramiko authentication strategy."""

    user: str
    key_files: Sequence[str]
    password: str | None = field(repr=False)

    def authenticate(self, transport: paramiko.Transport) -> None:
        # A given password goes first: wrong keys would use up the server's MaxAuthTries.
        if self.password:
            with suppress(paramiko.AuthenticationException):
                transport.auth_password(self.user, self.password)
        with closing(self._keys()) as keys:
            while _is_waiting(transport) and (key := next(keys, None)):
                with suppress(paramiko.SSHException):
                    transport.auth_publickey(self.user, key)
        if not transport.is_authenticated():
            unusable = [key for key in map(_load_key, self._files()) if isinstance(key, str)]
            raise UnreachableError(
                "; ".join([f"login as {self.user} was refused", *unusable]),
                "Check ansible_user and --private-key, or load the key into ssh-agent.",
            )

    def _files(self) -> Sequence[str]:
        return self.key_files or [f for f in DEFAULT_KEY_FILES if user_path(f).exists()]

    def _keys(self) -> Generator[paramiko.PKey, None, None]:
        yield from (key for key in map(_load_key, self._files()) if not isinstance(key, str))
        with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
            yield from agent.get_keys()


def _is_waiting(transport: paramiko.Transport) -> bool:
    return transport.is_active() and not transport.is_authenticated()
