"""OpenSSH known_hosts files.

paramiko's reader takes quadratic time, ignores wildcards and fails on @revoked, hence this one.
"""

import base64
import hmac
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass(frozen=True, slots=True)
class HostKey:
    kind: str
    base64: str


class KnownHosts:
    """Reads `files` once. New keys go to the first of them."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.file, *others = files
        self.revoked: set[HostKey] = set()
        self._plain: defaultdict[str, set[HostKey]] = defaultdict(set)
        self._hashed: list[tuple[bytes, bytes, HostKey]] = []
        self._patterns: list[tuple[list[str], HostKey]] = []
        self._lock = threading.Lock()
        for file in (self.file, *others):
            with suppress(FileNotFoundError):
                for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                    self._add_line(line.split())

    def keys_of(self, name: str) -> set[HostKey]:
        encoded = name.encode()
        return {
            *self._plain.get(name, ()),
            *(key for patterns, key in self._patterns if _matches(name, patterns)),
            *(
                k
                for salt, digest, k in self._hashed
                if hmac.digest(salt, encoded, "sha1") == digest
            ),
        }

    def learn(self, name: str, key: HostKey) -> bool:
        """Stores the key of a host that has none. Returns whether it is now the host's key."""
        with self._lock:
            if name not in self._plain:
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self.file.open("a+b") as file:
                    file.seek(max(file.tell() - 1, 0))
                    separator = "" if file.read(1) in (b"", b"\n") else "\n"
                    file.write(f"{separator}{name} {key.kind} {key.base64}\n".encode())
                self._plain[name] = {key}
            return key in self._plain[name]

    def _add_line(self, words: list[str]) -> None:
        if len(words) >= 4 and words[0] == "@revoked":
            self.revoked.add(HostKey(words[2], words[3]))
        if len(words) < 3 or words[0].startswith(("#", "@")):
            return
        names, key = words[0], HostKey(words[1], words[2])
        if names.startswith("|1|"):
            with suppress(ValueError):  # OpenSSH skips a damaged line too
                salt, digest = map(base64.b64decode, names[3:].split("|"))
                self._hashed.append((salt, digest, key))
        elif any(character in names for character in "*?!"):
            # Brackets are literal here, as in [gpu*]:2222.
            self._patterns.append((names.lower().replace("[", "[[]").split(","), key))
        else:
            for name in names.lower().split(","):
                self._plain[name].add(key)


def entry_name(host: str, port: int) -> str:
    return host.lower() if port == 22 else f"[{host.lower()}]:{port}"


def _matches(name: str, patterns: list[str]) -> bool:
    matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
