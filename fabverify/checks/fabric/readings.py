"""What was read of subnets and switches."""

from collections.abc import Mapping
from dataclasses import dataclass

from fabverify.facts.probe import Unknown, known
from fabverify.switches.config import Config
from fabverify.switches.infiniband import Address, ErrorCounts, Manager, PortState, Topology
from fabverify.switches.ports import SwitchPort
from fabverify.switches.switch import Switch


@dataclass(frozen=True, slots=True)
class Subnet:
    """As it was seen from one adapter of one host."""

    host: str
    adapter: str
    evidence: str
    topology: Topology
    states: Mapping[Address, PortState] | Unknown
    errors: ErrorCounts | Unknown
    manager: Manager | Unknown | None  # from sminfo; None if none answered
    managers: tuple[Manager, ...] | Unknown  # from saquery, with those on standby
    later_errors: ErrorCounts | Unknown | None = None  # after the benchmarks
    later_evidence: str | None = None

    @property
    def answering(self) -> set[Manager]:
        return {*(known(self.managers) or ()), *filter(None, [known(self.manager)])}


@dataclass(frozen=True, slots=True)
class Sweep:
    """Every subnet that was found, or else why there is none."""

    subnets: tuple[Subnet, ...] = ()
    lack: Unknown | None = None
    evidence: str | None = None  # of the lack


@dataclass(frozen=True, slots=True)
class SwitchReading:
    switch: Switch
    evidence: str | None
    trouble: Unknown | None  # with the login or the connection
    version: str | Unknown
    config: Config | Unknown
    ports: Mapping[str, SwitchPort] | Unknown
    later_ports: Mapping[str, SwitchPort] | Unknown | None = None
    later_evidence: str | None = None

    @property
    def hostname(self) -> str | None:
        """What it calls itself, in LLDP too. The inventory may have an address or an alias."""
        if not self.switch.system or isinstance(self.config, Unknown):
            return None
        named = self.config.matching(self.switch.system.hostname_line.split())
        return next((name for branch in named for name in branch), None)
