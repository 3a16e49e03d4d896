"""The host's name, limits and network interfaces."""

import math
import re
from dataclasses import dataclass

from fabverify.facts.probe import SHOW, Probe, succeeded, tagged_lines
from fabverify.remote.script import Reply


@dataclass(frozen=True, slots=True)
class Limit:
    """In bytes; unlimited is infinity."""

    soft: float
    hard: float


def parse_hostname(reply: Reply) -> str:
    name = succeeded(reply).strip()
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("it is not a valid host name")
    return name


def parse_memlock(reply: Reply) -> Limit:
    pattern = r"^Max locked memory +(\d+|unlimited) +(\d+|unlimited) +bytes"
    if not (match := re.search(pattern, succeeded(reply), re.MULTILINE)):
        raise ValueError("it has no line for locked memory")
    return Limit(*(math.inf if text == "unlimited" else int(text) for text in match.groups()))


def parse_interfaces(reply: Reply) -> dict[str, bool]:
    """Whether each is running. The kernel counts "unknown", as on loopback, as running."""
    states = {path.split("/")[-2]: state for path, state in tagged_lines(reply)}
    if not states:
        raise ValueError("it lists no interface")
    return {name: state in ("up", "unknown") for name, state in states.items()}


HOSTNAME = Probe("hostname", "the host name", lambda _: "uname -n", parse_hostname)
MEMLOCK = Probe(
    "memlock", "/proc/self/limits", lambda _: 'cat "$ROOT/proc/self/limits"', parse_memlock
)
INTERFACES = Probe(
    "interfaces",
    "/sys/class/net",
    lambda _: SHOW + 'show "$ROOT"/sys/class/net/*/operstate',
    parse_interfaces,
)
