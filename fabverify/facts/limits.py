"""Resource limits and free space, where the login, a job and a launched rank each have theirs."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from fabverify.facts.job_shell import probe_as_job
from fabverify.facts.probe import Probe, succeeded, tagged_lines
from fabverify.remote.script import Reply

_READ_LIMITS = 'cat "$ROOT/proc/self/limits"'
_MEASURE_SPACE = r"""for folder in /dev/shm /tmp; do
  blocks=$(stat -f -c '%S %b %a' "$ROOT$folder" 2>/dev/null) || continue
  printf '%s\t%s\n' "$folder" "$blocks"
done"""

_RANK_TAG = "fabverify-rank"
_RANK_LINE = re.compile(rf"{_RANK_TAG} (\d+) (Max locked memory .*)\n")


@dataclass(frozen=True, slots=True)
class Limit:
    """Unlimited is infinity."""

    soft: float
    hard: float


@dataclass(frozen=True, slots=True)
class Limits:
    memlock: Limit  # in bytes
    open_files: Limit | None


@dataclass(frozen=True, slots=True)
class Space:
    size: int
    free: int


def limit_in(text: str, name: str) -> Limit | None:
    """One row of a /proc/PID/limits table."""
    if not (match := re.search(rf"Max {name} +(\d+|unlimited) +(\d+|unlimited) ", text)):
        return None
    return Limit(*(math.inf if word == "unlimited" else int(word) for word in match.groups()))


def parse_limits(reply: Reply) -> Limits:
    if not (memlock := limit_in(succeeded(reply), "locked memory")):
        raise ValueError("it has no line for locked memory")
    return Limits(memlock, limit_in(reply.output, "open files"))


def parse_space(reply: Reply) -> Mapping[str, Space]:
    figures = {folder: map(int, line.split()) for folder, line in tagged_lines(reply)}
    return {
        folder: Space(block * blocks, block * free)
        for folder, (block, blocks, free) in figures.items()
        if blocks  # some virtual file systems have no size
    }


def rank_wrapper(
    root: str,
    rank: str = "${OMPI_COMM_WORLD_RANK:-0}",
    local_rank: str = "${OMPI_COMM_WORLD_LOCAL_RANK:-0}",
) -> list[str]:
    """Words to put before a rank's program, so that a node's first rank tells its own limit."""
    script = (
        f'[ "{local_rank}" != 0 ] || while read -r row; do case $row in '
        f'*locked*) echo "{_RANK_TAG} {rank} $row" >&2;; esac; '
        'done <"$0/proc/self/limits"; exec "$@"'
    )
    return ["sh", "-c", script, root]


def split_rank_limits(stderr: str) -> tuple[dict[int, Limit], str]:
    """The locked-memory limit that each rank told, and the rest of a job's stderr."""
    told = ((int(rank), limit_in(row, "locked memory")) for rank, row in _RANK_LINE.findall(stderr))
    return {rank: limit for rank, limit in told if limit}, _RANK_LINE.sub("", stderr)


LOGIN_LIMITS = Probe("login_limits", "/proc/self/limits", lambda _: _READ_LIMITS, parse_limits)
JOB_LIMITS = Probe(
    "job_limits",
    "a job's /proc/self/limits",
    lambda settings: probe_as_job(settings, _READ_LIMITS),
    parse_limits,
    60,
)
SPACE = Probe(
    "space", "free space", lambda settings: probe_as_job(settings, _MEASURE_SPACE), parse_space, 60
)
