"""How to reach a host."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Target:
    """Fields left at None fall to ~/.ssh/config, then to OpenSSH's defaults."""

    name: str
    address: str
    local: bool = False
    port: int | None = None
    user: str | None = None
    key_file: str | None = None
    password: str | None = field(default=None, repr=False)
    known_hosts: str | None = None
    timeout: float = 10.0


@dataclass(frozen=True, slots=True)
class Become:
    """How to get root on a host, which is through sudo."""

    enabled: bool = False
    password: str | None = field(default=None, repr=False)
