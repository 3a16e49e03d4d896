"""The lines of the kernel's log that tell of a hardware fault. No other line leaves the node."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fabverify.documents.schema import Schema, Text, read_named
from fabverify.facts.probe import Probe, absent, installed, number_in, tagged_lines
from fabverify.model.text import excerpt
from fabverify.remote.script import DENIED, Reply

# One faulty kernel can log an Xid thousands of times, so of a run of like lines the last is kept.
_COMMAND = rf"""command -v dmesg >/dev/null || exit 127
log=$(dmesg 2>&1) || case $log in
  *ermitted* | *ermission*) exit {DENIED} ;;
  *) printf '%s\n' "$log"; exit 1 ;;
esac
read -r uptime _ 2>/dev/null <"$ROOT/proc/uptime"
printf 'uptime\t%s\nlength\t%s\n' "$uptime" "${{#log}}"
printf '%s\n' "$log" | {{
  held= kind=
  while IFS= read -r line; do
    case $line in *'Xid (PCI:'* | @SIGNS@) ;; *) continue ;; esac
    this=${{line#*Xid }}
    case $line in *[Ff]atal*) ;; *) this=${{this%%,*}} ;; esac
    if [ -n "$held" ] && [ "$this" != "$kind" ]; then printf 'line\t%s\n' "$held"; fi
    held=$line kind=$this
  done
  if [ -n "$held" ]; then printf 'line\t%s\n' "$held"; fi
}}"""

_XID = re.compile(r"(S?Xid) \(PCI:([0-9a-f:]+)[^)]*\): (\d+),(.*)", re.IGNORECASE)
_STAMP = re.compile(r"\[\s*(\d+\.\d+)\]")


class Sign(Schema):
    name: Text
    text: Text
    remedy: Text


@dataclass(frozen=True, slots=True)
class Event:
    kind: str  # Xid, SXid, or the name of a sign
    seconds: float | None  # since boot
    device: str = ""  # a PCI address without its function
    code: int = 0
    text: str = ""


@dataclass(frozen=True, slots=True)
class KernelLog:
    uptime: float | None
    events: tuple[Event, ...]

    def within(self, hours: float | None) -> list[Event]:
        """An event that cannot be dated counts as recent."""
        if hours is None or self.uptime is None:
            return list(self.events)
        since = self.uptime - hours * 3600
        return [event for event in self.events if event.seconds is None or event.seconds >= since]


@cache
def signs() -> Mapping[str, Sign]:
    return read_named(Sign, Path(__file__).with_name("kernel_signs.yml"))


def parse_kernel_log(reply: Reply) -> KernelLog:
    lines = list(tagged_lines(installed(reply, "dmesg")))
    heading = dict(lines[:2])
    if not number_in(heading["length"]):
        raise absent("not-applicable", "the kernel's log is empty, as in a container")
    events = (_event(line) for tag, line in lines if tag == "line")
    return KernelLog(number_in(heading["uptime"]), tuple(filter(None, events)))


def _event(line: str) -> Event | None:
    stamp = _STAMP.match(line)
    seconds = float(stamp[1]) if stamp else None
    if xid := _XID.search(line):
        return Event(xid[1], seconds, xid[2].lower(), int(xid[3]), excerpt(xid[4]))
    text = excerpt(_STAMP.sub("", line))
    return next(
        (Event(s.name, seconds, text=text) for s in signs().values() if s.text in line), None
    )


def _command() -> str:
    patterns = (f"*{shlex.quote(sign.text)}*" for sign in signs().values())
    return _COMMAND.replace("@SIGNS@", " | ".join(patterns))


KERNEL_LOG = Probe("kernel_log", "dmesg", lambda _: _command(), parse_kernel_log, wants_root=True)
