"""Finds the Python and the libnccl that the built-in benchmark would use."""

import shlex
from dataclasses import dataclass

from fabverify.benchmark.bundle import FINDER, python_arguments
from fabverify.facts.job_shell import node_path, probe_as_job
from fabverify.facts.probe import Probe, tagged_lines
from fabverify.inventory.settings import Settings
from fabverify.model.text import excerpt
from fabverify.remote.script import Reply

# A non-interactive login seldom has the image's environment on its PATH.
_ENVIRONMENTS = """"$ROOT"/opt/conda "$ROOT"/opt/pytorch "$ROOT"/opt/venv "$ROOT"/venv/main \
"$ROOT$HOME"/.venv "$ROOT$HOME"/miniconda3 "$ROOT$HOME"/miniforge3 "$ROOT$HOME"/anaconda3"""
_ANY = rf"""set --
IFS=:; for folder in $PATH; do set -- "$@" "$folder/python3"; done; unset IFS
for folder in {_ENVIRONMENTS}; do set -- "$@" "$folder/bin/python3"; done"""
# The first that brings its own NCCL; failing that, the first that runs, with the system's.
_ASK = r"""for wanted in bundled any; do
  for python; do
    [ -f "$python" ] && [ -x "$python" ] || continue
    said=$("$python" @FINDER@ "$wanted" 2>&1) && { printf '%s\n' "$said"; exit; }
    [ "$wanted" = bundled ] || printf 'unusable\t%s: %s\n' "$python" "$(echo "$said" | head -n 1)"
  done
done"""


@dataclass(frozen=True, slots=True)
class Python:
    path: str
    nccl_library: str
    nccl_version: str


@dataclass(frozen=True, slots=True)
class NoPython:
    """Why the built-in benchmark cannot run."""

    lack: str


def _command(settings: Settings) -> str:
    candidates = _ANY
    if named := settings.python:
        paths = f"{node_path(named)} {node_path(named)}/bin/python3"
        on_path = f'"$(command -v {shlex.quote(named)})"'
        # A later line takes the place of this one, if any candidate exists.
        missing = shlex.join(["printf", r"unusable\t%s not found\n", named])
        candidates = f"set -- {paths if '/' in named else on_path}; {missing}"
    ask = _ASK.replace("@FINDER@", shlex.join(python_arguments(FINDER)))
    return probe_as_job(settings, f"{candidates}\n{ask}")


def parse_python(reply: Reply) -> Python | NoPython:
    found = dict(tagged_lines(reply))
    if "version" in found:
        return Python(found["python"], found["library"], found["version"])
    if "lack" in found:
        return NoPython(excerpt(f"{found['python']} cannot load a library: {found['lack']}"))
    return NoPython(excerpt(found.get("unusable", "python3 not found")))


PYTHON = Probe("python", "which NCCL Python has", _command, parse_python, 60)
