"""Compares each switch's configuration with those of the rest of its group."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    fabric_check,
)
from fabverify.checks.fabric.readings import SwitchReading
from fabverify.checks.fabric.switch import comparison_group, each_switch
from fabverify.checks.peers import FEWEST_PEERS, NOT_VERIFIED
from fabverify.facts.probe import known, need
from fabverify.model.results import Finding, skipped
from fabverify.model.text import excerpt
from fabverify.switches.config import Config, Line
from fabverify.switches.masking import masked
from fabverify.switches.names import short_name

_LINES_SHOWN = 3
# What rightly differs from one switch to the next: an address, and any line with these words.
_ADDRESS = re.compile(
    r"\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*|(?:[0-9a-f]{4}\.){2}\w{4}", re.IGNORECASE
)
_PERSONAL = re.compile(
    r"description|host-?name|switchname|autonomous-system|bgp_asn|asn|(?:remote|local|peer)-as"
    r"|rd|route-distinguisher|location|DEVICE_NEIGHBOR\w*|domain-id"
)
_BEFORE_OWN_NUMBER = ("bgp", "domain")  # as in `router bgp 65001` and `vpc domain 7`


@fabric_check("switch.drift", "the running configuration", "switches")
def switch_drift(fabric: Fabric) -> Iterator[Placed]:
    """The switches of one group are configured alike, but for names, addresses and secrets.

    A change by hand on one switch is forgotten until it is the cause of something.
    """
    lines: dict[str, set[str]] = {}
    groups: defaultdict[object, list[str]] = defaultdict(list)
    for name, reading in fabric.switches.items():
        if config := known(reading.config):
            lines[name] = _impersonal_lines(reading.hostname or name, config)
            groups[comparison_group(reading)].append(name)
    votes = {
        group: Counter(line for name in names for line in lines[name])
        for group, names in groups.items()
    }

    def drift(reading: SwitchReading) -> Iterator[Finding]:
        need(reading.config)
        group = comparison_group(reading)
        yield _drift(lines[reading.switch.name], votes[group], len(groups[group]))

    return each_switch(fabric, drift)


def _impersonal_lines(name: str, config: Config) -> set[str]:
    """The lines to compare, with * for whatever is the switch's own."""

    def impersonal(line: Line) -> Iterator[str]:
        for before, word in zip(("", *line), line, strict=False):
            is_own = _ADDRESS.match(word) or (before in _BEFORE_OWN_NUMBER and word[:1].isdecimal())
            yield "*" if is_own else own_name.sub("*", word)

    own_name = re.compile(rf"(?<![a-z0-9]){re.escape(short_name(name))}(?![a-z0-9])", re.IGNORECASE)
    return {masked(tuple(impersonal(line))) for line in config.lines() if not _is_personal(line)}


def _is_personal(line: Line) -> bool:
    names_a_peer = line[0] == "BGP_NEIGHBOR" and "name" in line
    return names_a_peer or any(map(_PERSONAL.fullmatch, line))


def _drift(own: set[str], votes: Mapping[str, int], members: int) -> Finding:
    if members < 2:
        return skipped("not-applicable", "no other switch of its group was read")
    lacked = sorted(line for line, n in votes.items() if 2 * n > members and line not in own)
    added = sorted(line for line in own if 2 * votes[line] <= members)
    if not lacked and not added:
        caveat = NOT_VERIFIED if members >= FEWEST_PEERS else ""
        return Finding(
            "pass", f"configured like the rest of its group{caveat}", expected_from="peers"
        )

    def listed(verb: str, lines: list[str]) -> str:
        more = f" and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
        return f"{verb} {', '.join(f'`{excerpt(x)}`' for x in lines[:_LINES_SHOWN])}{more}"

    parts = [listed(verb, lines) for verb, lines in (("lacks", lacked), ("has", added)) if lines]
    return Finding(
        "warn",
        f"unlike the rest of its group, it {'; it '.join(parts)}",
        "Undo the difference. If it is meant, give the switch its own fabverify_switch_group.",
        value=len(lacked) + len(added),
        expected_from="peers",
    )
