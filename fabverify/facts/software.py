"""Finds nccl-tests, mpirun and the verbs library where a job would find them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fabverify.facts.job_shell import after_prologue, node_path, probe_as_job
from fabverify.facts.probe import Probe, tagged_lines
from fabverify.inventory.settings import Settings
from fabverify.remote.script import Reply

# Shell words, tried in order after PATH.
_NCCL_TESTS_PLACES = """"$ROOT"/opt/nccl[-_]tests/build "$ROOT"/opt/nccl[-_]tests \
"$ROOT"/usr/local/nccl[-_]tests/build "$ROOT$HOME"/nccl-tests/build \
"$ROOT"/workspace/nccl-tests/build "$ROOT"/opt/oci-hpc/nccl-test/build "$ROOT"/usr/local/bin"""
_MPIRUN_PLACES = """"$ROOT"/usr/mpi/gcc/openmpi-*/bin/mpirun "$ROOT"/opt/amazon/openmpi/bin/mpirun \
"$ROOT"/usr/lib64/openmpi/bin/mpirun "$ROOT"/usr/local/mpi/bin/mpirun \
"$ROOT"/opt/hpcx*/ompi/bin/mpirun"""

_LIST_NCCL_TESTS = r"""on_path=$(command -v all_reduce_perf_mpi || command -v all_reduce_perf)
for folder in @PLACES@; do
  [ -x "$folder/all_reduce_perf" ] || [ -x "$folder/all_reduce_perf_mpi" ] || continue
  for binary in "$folder"/*_perf "$folder"/*_perf_mpi; do
    if [ -x "$binary" ]; then printf 'binary\t%s\n' "$binary"; fi
  done
  break
done"""
_FIND_MPIRUN = r"""for mpirun in @PLACES@; do
  [ -f "$mpirun" ] && [ -x "$mpirun" ] || continue
  printf 'mpirun\t%s\nversion\t%s\n' "$mpirun" "$("$mpirun" --version 2>&1 | head -n 1)"
  break
done"""
_FIND_VERBS = r"""{
  "$ROOT/sbin/ldconfig" -p 2>/dev/null | while read -r name rest; do
    case $name in libibverbs.so*) echo "${rest##* => }" ;; esac
  done
  IFS=:
  for folder in $LD_LIBRARY_PATH "$ROOT"/usr/lib64 "$ROOT"/usr/lib "$ROOT"/usr/lib/*-linux-gnu; do
    echo "$folder/libibverbs.so.1"
  done
} | while read -r library; do
  if [ -r "$library" ]; then printf 'library\t%s\n' "$library"; fi
done"""


@dataclass(frozen=True, slots=True)
class Mpirun:
    path: str
    version: str

    @property
    def is_open_mpi(self) -> bool:
        return re.search(r"Open MPI|OpenRTE", self.version) is not None


def _nccl_tests_command(settings: Settings) -> str:
    places = f'"${{on_path%/*}}" {_NCCL_TESTS_PLACES}'
    if settings.nccl_tests_dir:
        folder = node_path(settings.nccl_tests_dir.rstrip("/"))
        places = f"{folder} {folder}/build"
    return probe_as_job(settings, _LIST_NCCL_TESTS.replace("@PLACES@", places))


def _mpirun_command(settings: Settings) -> str:
    places = f'"$(command -v mpirun)" {_MPIRUN_PLACES}'
    if settings.mpirun:
        places = node_path(settings.mpirun)
    return after_prologue(settings, _FIND_MPIRUN.replace("@PLACES@", places))


def parse_nccl_tests(reply: Reply) -> Mapping[str, str]:
    """Each collective's binary. The _mpi builds are listed last, so they win."""
    paths = [path for tag, path in tagged_lines(reply) if tag == "binary"]
    return {path.rpartition("/")[2].rpartition("_perf")[0]: path for path in paths}


def parse_mpirun(reply: Reply) -> Mpirun | None:
    found = dict(tagged_lines(reply))
    return Mpirun(found["mpirun"], found.get("version", "")) if "mpirun" in found else None


def parse_verbs_library(reply: Reply) -> str | None:
    return next((path for tag, path in tagged_lines(reply) if tag == "library"), None)


NCCL_TESTS = Probe("nccl_tests", "where nccl-tests is", _nccl_tests_command, parse_nccl_tests, 60)
MPIRUN = Probe("mpirun", "where mpirun is", _mpirun_command, parse_mpirun, 60)
VERBS_LIBRARY = Probe(
    "verbs_library",
    "where libibverbs is",
    lambda settings: probe_as_job(settings, _FIND_VERBS),
    parse_verbs_library,
    60,
)
