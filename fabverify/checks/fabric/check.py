"""The shape of a check that looks at the whole fabric at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from fabverify.checks.check import NOTHING_JUDGED, Subject, finding_of
from fabverify.checks.fabric.readings import Sweep, SwitchReading
from fabverify.checks.fabric.tracing import wiring_of
from fabverify.checks.fabric.wiring import Wiring
from fabverify.facts.probe import MissingEvidenceError, Unknown
from fabverify.model.results import PREFLIGHT, Finding, Result, crashed, result_of, skipped
from fabverify.switches.cable_plan import PlannedCable
from fabverify.switches.names import End

Source = Literal["subnets", "switches"]


@dataclass(frozen=True)
class Fabric:
    """All that is needed to judge the fabric."""

    nodes: Mapping[str, Subject]
    sweep: Sweep
    switches: Mapping[str, SwitchReading]
    plan: tuple[PlannedCable, ...] = ()
    elsewhere: frozenset[str] = frozenset()  # the short names of the inventory's other hosts
    leaves_out_switches: bool = False  # the inventory has more than the run
    plan_to_adopt: str | None = None  # where the cabling that was found has been written

    @cached_property
    def wiring(self) -> Wiring:
        return wiring_of(self.nodes.values(), self.sweep.subnets, self.switches)

    @cached_property
    def infiniband_hosts(self) -> tuple[str, ...]:
        nics = self.wiring.nics.values()
        return tuple(dict.fromkeys(nic.end.device for nic in nics if nic.device.fabric == "ib"))


@dataclass(frozen=True, slots=True)
class Placed:
    """A finding, and whom it is about: one node or switch, or else a part of the cluster."""

    finding: Finding
    about: str | tuple[str, ...]
    far_end: End | None = None
    evidence: str | None = None


def at(fabric: Fabric, end: End, finding: Finding, far_end: End | None = None) -> Placed:
    """A finding about one port, and so about the cable in it."""
    far_end = far_end or fabric.wiring.peer(end)
    return Placed(replace(finding, item=end.port), end.device, far_end)


def with_passes(problems: Iterable[Placed], passes: Mapping[str, Finding]) -> Iterator[Placed]:
    """Ports are too many to pass one by one, so a device with no finding passes as a whole."""
    left = dict(passes)
    for problem in problems:
        if isinstance(problem.about, str):
            left.pop(problem.about, None)
        yield problem
    yield from (Placed(finding, device) for device, finding in left.items())


def lacking(lack: Unknown, about: str | tuple[str, ...], evidence: str | None = None) -> Placed:
    return Placed(finding_of(lack), about, evidence=evidence)


def not_applicable(message: str) -> Placed:
    """It is about nobody, so the summary does not list it."""
    return Placed(skipped("not-applicable", message), ())


Judge = Callable[[Fabric], Iterable[Placed]]


@dataclass(frozen=True, slots=True)
class FabricCheck:
    id: str
    judge: Judge
    reads: str
    sources: tuple[Source, ...]
    stage: str = PREFLIGHT  # in any other, its sources' counters are read again first

    def results(self, fabric: Fabric) -> list[Result]:
        """Never empty and never raising, so that no fabric passes by silence."""
        results: list[Result] = []
        instead = NOTHING_JUDGED
        try:
            results.extend(self._result(placed, fabric) for placed in self.judge(fabric))
            if results:
                return results
        except MissingEvidenceError as error:
            instead = finding_of(error.fact)
        except Exception as error:  # one check's bug costs that check and no more
            instead = crashed(error)
        # Nothing here may use the wiring, since building that may be what has crashed.
        everyone = (*fabric.nodes, *fabric.switches)
        evidence = next(filter(None, _every_evidence(fabric)), None)
        last = result_of(
            instead, self.id, self.stage, everyone, cluster_wide=True, evidence=evidence
        )
        return [*results, last]

    def _result(self, placed: Placed, fabric: Fabric) -> Result:
        about, far_end = placed.about, placed.far_end
        hosts = (about,) if isinstance(about, str) else about
        result = result_of(
            placed.finding,
            self.id,
            self.stage,
            hosts,
            cluster_wide=not isinstance(about, str),
            evidence=placed.evidence or _evidence(fabric, hosts[:1], far_end),
        )
        return replace(result, far_end=" ".join(far_end)) if far_end else result


def _every_evidence(fabric: Fabric) -> Iterator[str | None]:
    yield from (subnet.evidence for subnet in fabric.sweep.subnets)
    yield from (reading.evidence for reading in fabric.switches.values())
    yield fabric.sweep.evidence


def _evidence(fabric: Fabric, hosts: tuple[str, ...], far_end: End | None) -> str | None:
    """What was read of the switch at either end, or else of any switch."""
    of_switches = fabric.wiring.evidence
    for device in (*hosts, far_end.device) if far_end else hosts:
        if device in of_switches:
            return of_switches[device]
    return next(iter(of_switches.values()), fabric.sweep.evidence) if hosts else None


def fabric_check(
    check_id: str, reads: str, *sources: Source, stage: str = PREFLIGHT
) -> Callable[[Judge], FabricCheck]:
    return lambda judge: FabricCheck(check_id, judge, reads, sources, stage)
