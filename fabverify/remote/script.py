"""The one POSIX script that a host is sent, and the framing of what it prints.

It needs only sh and coreutils, writes no file, and ends its children when the connection goes.
"""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

KILL_AFTER = 5  # seconds between SIGTERM and SIGKILL

_TIMED_OUT = (124, 137)  # from timeout(1), after SIGTERM and after SIGKILL

# The script arrives on stdin, which csh and fish pass on to `sh -s` untouched. The braces make the
# shell read all of it before anything runs. After that stdin stays open and silent, so its end
# means that the controller has gone. timeout(1) leads a process group, which `-$!` names.
_TEMPLATE = r"""{
command -v timeout >/dev/null || { echo 'timeout (coreutils) is not on PATH' >&2; exit 127; }
exec 3<&0 </dev/null
reap() { kill -s KILL -- "-$!" 2>/dev/null; }
trap 'kill "$!"; wait "$!"; reap; exit 143' HUP INT PIPE TERM
{ while read -r _; do :; done; kill "$$"; } <&3 >/dev/null 2>&1 &
watchdog=$!
exec 3<&-
step() {
  printf '\n@MARKER@ begin %s\n' "$1"
  timeout -k @KILL_AFTER@ "$2" sh -c "$3" &
  wait "$!"
  printf '\n@MARKER@ end %s\n' "$?"
  reap
}
@STEPS@
kill "$watchdog"
printf '\n@MARKER@ done\n' >&2
printf '\n@MARKER@ done\n'
exit 0
}
"""


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    command: str
    deadline: float
    merge_stderr: bool = True


@dataclass(frozen=True, slots=True)
class Reply:
    output: str
    status: int | None  # None if the step never ended

    @property
    def timed_out(self) -> bool:
        return self.status in _TIMED_OUT


@dataclass(frozen=True, slots=True)
class Script:
    steps: Sequence[Step]
    # Random, so that nothing a node or its rc files print can pass for a frame.
    marker: str = field(default_factory=lambda: f"fabverify-{secrets.token_hex(8)}")

    @property
    def text(self) -> str:
        frame = _TEMPLATE.replace("@MARKER@", self.marker).replace("@KILL_AFTER@", str(KILL_AFTER))
        return frame.replace("@STEPS@", "\n".join(map(_call, self.steps)))

    @property
    def last_line(self) -> str:
        """Printed on both streams. A reply without it was cut off."""
        return f"\n{self.marker} done\n"

    @property
    def longest_silence(self) -> float:
        return max(step.deadline for step in self.steps) + 2 * KILL_AFTER

    @property
    def deadline(self) -> float:
        return sum(step.deadline + KILL_AFTER for step in self.steps) + KILL_AFTER

    def replies(self, stdout: str) -> dict[str, Reply]:
        """The reply of each step that began."""
        replies = {}
        for frame in stdout.split(f"\n{self.marker} begin ")[1:]:
            name, _, rest = frame.partition("\n")
            output, _, ending = rest.partition(f"\n{self.marker} end ")
            status, newline, _ = ending.partition("\n")
            replies[name] = Reply(output, int(status) if newline and status.isdecimal() else None)
        return replies


def _call(step: Step) -> str:
    call = shlex.join(["step", step.name, f"{step.deadline:g}", step.command])
    return f"{call} 2>&1" if step.merge_stderr else call
