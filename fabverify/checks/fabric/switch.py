"""The switches of the inventory: the login, the version and the rules for their configuration."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    fabric_check,
    lacking,
    not_applicable,
)
from fabverify.checks.fabric.readings import SwitchReading
from fabverify.checks.peers import against_votes
from fabverify.facts.probe import MissingEvidenceError, known, need
from fabverify.model.results import Finding, skipped
from fabverify.model.text import counted, excerpt
from fabverify.switches.masking import masked
from fabverify.switches.rules import breaches


def each_switch(
    fabric: Fabric, judge: Callable[[SwitchReading], Iterable[Finding | Placed]]
) -> Iterator[Placed]:
    """What could not be read of one switch costs that switch only."""
    if not fabric.switches:
        yield not_applicable("there is no switch in the run")
    for name, reading in fabric.switches.items():
        try:
            for found in list(judge(reading)):
                placed = found if isinstance(found, Placed) else Placed(found, name)
                yield replace(placed, evidence=placed.evidence or reading.evidence)
        except MissingEvidenceError as error:
            yield lacking(error.fact, name, reading.evidence)


def comparison_group(reading: SwitchReading) -> tuple[str, str | None]:
    """The same for switches that should be alike."""
    system = reading.switch.system
    return reading.switch.group, system.name if system else None


@fabric_check("switch.connect", "a login over SSH", "switches")
def switch_connect(fabric: Fabric) -> Iterator[Placed]:
    """Each switch of the inventory runs a known system, admits the login and answers every command.

    Nothing else can be said of a switch that does not.
    """

    def answered(reading: SwitchReading) -> Iterator[Finding]:
        need(reading.trouble)
        need(reading.version)
        yield Finding("pass", "answered")

    return each_switch(fabric, answered)


@fabric_check("switch.version", "the switch's version", "switches")
def switch_version(fabric: Fabric) -> Iterator[Placed]:
    """Each switch runs `fabverify_switch_version`, or else what the others of its group run.

    Buffer and QoS defaults change between releases.
    """
    votes: defaultdict[object, Counter[str]] = defaultdict(Counter)
    for reading in fabric.switches.values():
        votes[comparison_group(reading)].update(filter(None, [known(reading.version)]))

    def version(reading: SwitchReading) -> Iterator[Finding]:
        found = excerpt(need(reading.version))
        wanted = reading.switch.settings.switch_version
        remedy = "Install the same release on every switch of the group."
        if not wanted:
            yield against_votes(votes[comparison_group(reading)], "version", found, remedy)
        elif fnmatchcase(found, wanted):
            yield Finding("pass", f"version is {found}", expected_from="inventory")
        else:
            message = f"version is {found}, expected {wanted}"
            yield Finding("fail", message, remedy, expected_from="inventory")

    return each_switch(fabric, version)


@fabric_check("switch.config", "the running configuration; `fabverify_switch_rules`", "switches")
def switch_config(fabric: Fabric) -> Iterator[Placed]:
    """The configuration has every line that the rules require, and none that they forbid.

    A line that was left out on one switch shows only under load.
    """

    def config(reading: SwitchReading) -> Iterator[Finding]:
        running = need(reading.config)
        rules = reading.switch.rules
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
                "fail", "; ".join(lines), remedy, item=section or None, expected_from="inventory"
            )
        if not faults:
            yield Finding(
                "pass", f"it keeps {counted(len(rules), 'rule')}", expected_from="inventory"
            )

    return each_switch(fabric, config)
