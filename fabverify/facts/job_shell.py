"""Shell text that runs a command as the site's jobs run: after the prologue, inside the prefix."""

import shlex
from collections.abc import Mapping, Sequence

from fabverify.inventory.settings import Settings

PROLOGUE_FAILED = "fabverify_prologue failed"

# `module` is a shell function that only login shells are given.
_DEFINE_MODULE = """for init in modules lmod z00_lmod; do
  init="$ROOT/etc/profile.d/$init.sh"
  command -v module >/dev/null || [ ! -r "$init" ] || . "$init"
done"""


def rooted(settings: Settings, command: str) -> str:
    return f"ROOT={shlex.quote(settings.root)}\n{command}"


def after_prologue(settings: Settings, command: str) -> str:
    if not settings.prologue.strip():
        return command
    on_failure = f"{{ echo '{PROLOGUE_FAILED}' >&2; exit 125; }}"
    prologue = f"{{\n{_DEFINE_MODULE}\n{settings.prologue}\n}} >&2 || {on_failure}"
    script = rooted(settings, f"{prologue}\n{command}")
    # Prologues are nearly always written for bash.
    return f'exec "$(command -v bash || echo sh)" -c {shlex.quote(script)}'


def as_job(settings: Settings, argv: Sequence[str], env: Mapping[str, str]) -> str:
    """The variables are set inside the prefix, since a container may drop those from outside."""
    variables = {**settings.nccl_env, **env}
    assignments = [f"{name}={value}" for name, value in variables.items()]
    words = [*settings.command_prefix, "env", *assignments, *argv]
    return after_prologue(settings, f"exec {shlex.join(words)}")


def probe_as_job(settings: Settings, command: str) -> str:
    """It starts on a line of its own, whatever the prologue has printed."""
    return as_job(settings, ["sh", "-c", rooted(settings, f"echo\n{command}")], {})


def node_path(path: str) -> str:
    """A path from the inventory as one shell word, under $ROOT and with ~ expanded."""
    if path.startswith("/"):
        return '"$ROOT"' + shlex.quote(path)
    return '"$ROOT$HOME"/' + shlex.quote(path.removeprefix("~").lstrip("/"))
