"""The switches of the inventory, as they are read over SSH."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
    lacking,
    not_applicable,
    with_passes,
)
from fabverify.checks.fabric.links import CHECK_CABLE, growth, slow_link, trunk_rates
from fabverify.checks.fabric.readings import SwitchReading
from fabverify.checks.figures import ErrorCounter
from fabverify.checks.peers import FEWEST_PEERS, NOT_VERIFIED, against_votes
from fabverify.documents.schema import read_named
from fabverify.facts.probe import MissingEvidenceError, known, need
from fabverify.model.results import POSTFLIGHT, Finding, skipped
from fabverify.model.text import counted, excerpt
from fabverify.switches.config import Config, Line
from fabverify.switches.masking import masked
from fabverify.switches.names import End, short_name
from fabverify.switches.ports import SwitchPort
from fabverify.switches.rules import breaches

_LINES_SHOWN = 3
_NEEDS_FEC_GBPS = 200  # such a link is PAM4, which has too many bit errors without it
# What rightly differs from one switch to the next: an address, and any line with these words.
_ADDRESS = re.compile(
    r"\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*|(?:[0-9a-f]{4}\.){2}\w{4}", re.IGNORECASE
)
_PERSONAL = re.compile(
    r"description|host-?name|switchname|autonomous-system|bgp_asn|asn|(?:remote|local|peer)-as"
    r"|rd|route-distinguisher|location|DEVICE_NEIGHBOR\w*|domain-id"
)
_BEFORE_OWN_NUMBER = ("bgp", "domain")  # as in `router bgp 65001` and `vpc domain 7`


def _each_switch(
    fabric: Fabric, judge: Callable[[SwitchReading], Iterable[Finding | Placed]]
) -> Iterator[Placed]:
    if not fabric.switches:
        yield not_applicable("there is no switch in the run")
    for name, reading in fabric.switches.items():
        try:
            for found in list(judge(reading)):
                placed = found if isinstance(found, Placed) else Placed(found, name)
                yield replace(placed, evidence=placed.evidence or reading.evidence)
        except MissingEvidenceError as error:
            yield lacking(error.fact, name, reading.evidence)


def _group(reading: SwitchReading) -> tuple[str, object]:
    return reading.switch.group, reading.switch.system and reading.switch.system.name


@fabric_check("switch.connect", "a login over SSH", "switches")
def switch_connect(fabric: Fabric) -> Iterator[Placed]:
    """Each switch of the inventory runs a known system, admits the login and answers every command.

    Nothing else can be said of a switch that does not.
    """

    def answered(reading: SwitchReading) -> Iterator[Finding]:
        need(reading.trouble)
        need(reading.version)
        yield Finding("pass", "answered")

    return _each_switch(fabric, answered)


@fabric_check("switch.version", "the switch's version", "switches")
def switch_version(fabric: Fabric) -> Iterator[Placed]:
    """Each switch runs `fabverify_switch_version`, or else what the others of its group run.

    Buffer and QoS defaults change between releases.
    """
    votes: defaultdict[object, Counter[str]] = defaultdict(Counter)
    for reading in fabric.switches.values():
        votes[_group(reading)].update(filter(None, [known(reading.version)]))

    def version(reading: SwitchReading) -> Iterator[Finding]:
        found, wanted = excerpt(need(reading.version)), reading.switch.settings.switch_version
        remedy = "Install the same release on every switch of the group."
        if not wanted:
            yield against_votes(votes[_group(reading)], "version", found, remedy)
        elif fnmatchcase(found, wanted):
            yield Finding("pass", f"version is {found}", expected_from="inventory")
        else:
            message = f"version is {found}, expected {wanted}"
            yield Finding("fail", message, remedy, expected_from="inventory")

    return _each_switch(fabric, version)


@fabric_check("switch.config", "the running configuration; `fabverify_switch_rules`", "switches")
def switch_config(fabric: Fabric) -> Iterator[Placed]:
    """The configuration has every line that the rules require, and none that they forbid.

    A line that was left out on one switch shows only under load.
    """

    def config(reading: SwitchReading) -> Iterator[Finding]:
        running, rules = need(reading.config), reading.switch.rules
        if not rules:
            yield skipped("not-applicable", "fabverify_switch_rules is not set")
            return
        faults: defaultdict[str, list[str]] = defaultdict(list)
        for breach in breaches(rules, running):
            section = masked(breach.section)
            # A line is masked together with its section, which may be what marks it as secret.
            line = masked((*breach.section, *breach.line)).removeprefix(section).strip()
            kind = "has the forbidden" if breach.rule.forbids else "lacks"
            faults[section].append(f"{kind} `{line}`" if line else f"{kind} a line that is masked")
        for section, lines in faults.items():
            remedy = "Correct the configuration and save it, or correct the rules."
            yield Finding(
                "fail", "; ".join(lines), remedy, section or None, expected_from="inventory"
            )
        if not faults:
            yield Finding(
                "pass", f"it keeps {counted(len(rules), 'rule')}", expected_from="inventory"
            )

    return _each_switch(fabric, config)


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
            groups[_group(reading)].append(name)
    votes = {
        group: Counter(line for name in names for line in lines[name])
        for group, names in groups.items()
    }

    def drift(reading: SwitchReading) -> Iterator[Finding]:
        need(reading.config)
        group = _group(reading)
        yield _drift(lines[reading.switch.name], votes[group], len(groups[group]))

    return _each_switch(fabric, drift)


def _impersonal_lines(name: str, config: Config) -> set[str]:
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
        caveat = NOT_VERIFIED * (members >= FEWEST_PEERS)
        return Finding(
            "pass", f"configured like the rest of its group{caveat}", expected_from="peers"
        )

    def listed(verb: str, lines: list[str]) -> str:
        more = f" and {len(lines) - _LINES_SHOWN} more" * (len(lines) > _LINES_SHOWN)
        return f"{verb} {', '.join(f'`{excerpt(x)}`' for x in lines[:_LINES_SHOWN])}{more}"

    parts = [listed(verb, lines) for verb, lines in (("lacks", lacked), ("has", added)) if lines]
    return Finding(
        "warn",
        f"unlike the rest of its group, it {'; it '.join(parts)}",
        "Undo the difference. If it is meant, give the switch its own fabverify_switch_group.",
        value=len(lacked) + len(added),
        expected_from="peers",
    )


def port_at(fabric: Fabric, end: End | None) -> SwitchPort | None:
    reading = fabric.switches.get(end.device) if end else None
    return (known(reading.ports) or {}).get(end.port) if end and reading else None


def fabric_ports(fabric: Fabric, reading: SwitchReading) -> Iterator[tuple[End, End, SwitchPort]]:
    """Those that lead to a compute NIC or to a switch of the inventory, each with its far end."""
    for name, port in need(reading.ports).items():
        peer = fabric.wiring.peer(end := End(reading.switch.name, name))
        if peer and (peer in fabric.wiring.nics or peer.device in fabric.switches):
            yield end, peer, port


@fabric_check("switch.ports", "the state of the switch's ports", "switches")
def switch_ports(fabric: Fabric) -> Iterator[Placed]:
    """No port is disabled by errors. Links to compute NICs and between switches have their rate,
    and from 200 Gb/s up they have FEC.

    A link that came up at half its speed looks healthy on both ends.
    """
    wiring = fabric.wiring
    ethernet = (cable for cable in wiring.cables() if wiring.ports[cable[0]].subnet is None)
    trunks = trunk_rates(wiring, ethernet)

    def problems(reading: SwitchReading) -> Iterator[Placed]:
        for name, port in need(reading.ports).items():
            if port.is_error_disabled:
                remedy = "Look in the switch's log for the cause; then shut the port and enable it."
                finding = Finding("fail", "the switch has disabled it after errors", remedy)
                yield at(fabric, End(reading.switch.name, name), finding)
        live = [name for name, port in need(reading.ports).items() if port.up]
        if live and not any(wiring.peer(End(reading.switch.name, name)) for name in live):
            message = "none of its live ports has an LLDP neighbour, so no link can be judged"
            yield Placed(Finding("error", message, "Turn LLDP on."), reading.switch.name)
        for end, peer, port in fabric_ports(fabric, reading):
            near = wiring.owner(end, peer)
            if slow := slow_link(wiring, near, peer if near == end else end, trunks, ""):
                yield at(fabric, near, slow)
            elif port.fec == "off" and (port.gbps or 0) >= _NEEDS_FEC_GBPS:
                remedy = "Set Reed-Solomon FEC at both ends."
                yield at(fabric, end, Finding("warn", f"FEC is off at {port.gbps:g} Gb/s", remedy))

    def ports(reading: SwitchReading) -> Iterator[Placed]:
        count = len(list(fabric_ports(fabric, reading)))
        links = f"its links to the run's NICs and switches are sound ({count})"
        message = f"no port is disabled; {links if count else 'none leads to the rest of the run'}"
        return with_passes(problems(reading), {reading.switch.name: Finding("pass", message)})

    return _each_switch(fabric, ports)


@cache
def _counters() -> Mapping[str, ErrorCounter]:
    return read_named(ErrorCounter, Path(__file__).parent.parent / "data/switch_counters.yml")


@fabric_check("switch.errors", "the ports' counters, again", "switches", stage=POSTFLIGHT)
def switch_errors(fabric: Fabric) -> Iterator[Placed]:
    """No port of the fabric has gone down, or counted errors or discards beyond what is normal,
    since the switch was first read.

    RoCE hides loss by sending again, and only the bandwidth suffers.
    """

    def judged(port: SwitchPort) -> set[str]:
        return port.counters.keys() & _counters()

    def problems(reading: SwitchReading) -> Iterator[Placed]:
        ports = list(fabric_ports(fabric, reading))
        later = need(reading.later_ports) or {}
        for end, peer, port in ports:
            finding, now = None, later.get(end.port)
            if now and not now.up:
                finding = Finding("fail", f"{end} went down during the run", CHECK_CABLE)
            elif not now or not judged(port) or judged(port) - judged(now):
                remedy = "Read them by hand. The evidence has the switch's replies."
                finding = Finding("error", f"the counters of {end} were not read twice", remedy)
            else:
                finding = growth(port.counters, now.counters, _counters(), end)
            if finding:
                placed = at(fabric, fabric.wiring.owner(end, peer), finding)
                yield replace(placed, evidence=reading.later_evidence)

    def errors(reading: SwitchReading) -> Iterable[Finding | Placed]:
        if not (kept := [judged(port) for _, _, port in fabric_ports(fabric, reading)]):
            return [skipped("not-applicable", "it has no link to a NIC or a switch of the run")]
        message = f"nothing grew beyond what is normal: {', '.join(sorted(set().union(*kept)))}"
        return list(problems(reading)) or [Finding("pass", message)]

    return _each_switch(fabric, errors)
