"""What the user asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from fabverify.model.record import FailOn

DEFAULT_FORKS = 32
DEFAULT_PLAYBOOK = "acceptance"


@dataclass(frozen=True, slots=True)
class RunOptions:
    inventory: Path
    playbook: str = DEFAULT_PLAYBOOK
    output: Path | None = None
    junit: Path | None = None
    retest: Path | None = None
    strict: bool = False
    max_seconds: float | None = None
    history: Path | None = None
    fail_on: FailOn = "any"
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
    is_playbook_named: bool = False  # even if it is the default one


def folder_of_run(saved: Path) -> Path:
    """A saved run is named by its folder, or by its report.json."""
    return saved if saved.is_dir() else saved.parent
