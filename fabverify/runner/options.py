"""What the user asked for."""

from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_FORKS = 32


@dataclass(frozen=True, slots=True)
class RunOptions:
    inventory: Path
    playbook: str = "acceptance"
    output: Path | None = None
    junit: Path | None = None
    strict: bool = False
    max_seconds: float | None = None
    limit: str | None = None
    tags: frozenset[str] = frozenset()
    skip_tags: frozenset[str] = frozenset()
    extra_vars: tuple[str, ...] = ()
    forks: int = DEFAULT_FORKS
    user: str | None = None
    private_key: str | None = None
    password: str | None = field(default=None, repr=False)
    timeout: float | None = None
    accept_new_host_keys: bool = False
    become: bool = False
    become_password: str | None = field(default=None, repr=False)
