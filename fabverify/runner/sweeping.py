"""Sweeps each InfiniBand subnet from one of its nodes."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from fabverify.checks.fabric.readings import Subnet, Sweep
from fabverify.checks.fabric.wiring import Nic, nics_of
from fabverify.facts.node import collection_script, parse_fact
from fabverify.facts.probe import Fact, Probe, Unknown, absent, installed, succeeded
from fabverify.remote.script import DENIED, Reply
from fabverify.runner.fleet import Answer, Errand, Fleet
from fabverify.runner.survey import Surveyed
from fabverify.switches import infiniband

_MAX_FRUITLESS = 3  # each NIC behind a mute switch would otherwise get a sweep of its own
_SWEEP_SECONDS = 300

# A login's PATH seldom has sbin.
_ON_PATH = "PATH=$PATH:$ROOT/usr/sbin\ncommand -v @PROGRAM@ >/dev/null || exit 127\n"
_CAN_SWEEP = f"""for node in "$ROOT"/dev/infiniband/umad*; do [ ! -w "$node" ] || exit 0; done
[ "$(id -u)" = 0 ] || exit {DENIED}"""
# Complaints are held back, or they would land in the middle of a line.
_QUERY = """{ said=$(@COMMAND@ 2>&1 >&3); status=$?; } 3>&1
printf '%s\\n' "$said"
exit "$status" """
_PORT_CLOSED = re.compile(r"can't open (?:SMI )?U?MAD port|Failed to register SMI", re.IGNORECASE)

_TOOLS: Probe[str] = Probe(
    "infiniband-diags",
    "infiniband-diags",
    lambda _: _ON_PATH.replace("@PROGRAM@", "ibnetdiscover") + _CAN_SWEEP,
    lambda reply: succeeded(installed(reply, "infiniband-diags")),
    wants_root=True,
)


def _topology(reply: Reply) -> infiniband.Topology:
    """A node that may not ask says nothing against the fabric."""
    if reply.status and _PORT_CLOSED.search(reply.output):
        why = "ib_umad is not loaded, or this is a virtual function or a container"
        raise absent("no-privilege", f"the adapter's management port cannot be opened: {why}")
    return infiniband.parse_topology(reply)


def _query(command: str, parse: Callable[[Reply], Fact], nic: Nic) -> Probe[Fact]:
    program, *arguments = command.split()
    whole = shlex.join(
        [program, "-C", nic.device.name, "-P", str(nic.device.port.number), *arguments]
    )
    text = _ON_PATH.replace("@PROGRAM@", program) + _QUERY.replace("@COMMAND@", whole)
    return Probe(program, program, lambda _: text, parse, _SWEEP_SECONDS, wants_root=True)


def _errors(nic: Nic) -> Probe[infiniband.ErrorCounts]:
    # A site's thresholds would hide the counts that growth is measured from.
    return _query("ibqueryerrors --threshold-file /dev/null", infiniband.parse_errors, nic)


class Sweeper:
    def __init__(self, nodes: Mapping[str, Surveyed], fleet: Fleet) -> None:
        self._nodes = nodes
        self._fleet = fleet
        self._nics = [
            nic
            for node in nodes.values()
            for nic in nics_of(node.subject)
            if nic.device.fabric == "ib"
        ]

    def sweep(self) -> Sweep:
        """From one NIC, and again from any that has not been seen, until all have been."""
        if not self._nics:
            return Sweep()
        unseen = [nic for nic in self._nics if nic.device.port.physical_state == "LinkUp"]
        if not unseen:
            remedy = "Check the switches' power, and the cables."
            return Sweep(lack=Unknown("no compute NIC has a link to sweep from", remedy))
        subnets: list[Subnet] = []
        fruitless: list[Sweep] = []
        has_asked_all = False
        while unseen and len(fruitless) < _MAX_FRUITLESS:
            # After a failure, the NIC that is furthest from it.
            nic = unseen.pop(-(len(fruitless) % 2))
            found = self._sweep_from(nic)
            if found.lack and found.lack.skip and not has_asked_all:
                has_asked_all = True
                able = self._able(nic.end.device for nic in unseen)
                unseen = [nic for nic in unseen if nic.end.device in able]
            if found.subnets and found.subnets[0].topology.links:
                seen = found.subnets[0].topology.nodes
                if not any(seen.keys() & subnet.topology.nodes.keys() for subnet in subnets):
                    subnets += found.subnets
                    unseen = [nic for nic in unseen if nic.guid not in seen and nic.guid]
                    continue
            fruitless.append(found)
        if subnets:
            return Sweep(tuple(subnets))
        return min(fruitless, key=lambda sweep: bool(sweep.lack and sweep.lack.skip))

    def with_later_errors(self, sweep: Sweep) -> Sweep:
        def again(subnet: Subnet) -> Subnet:
            nic = next(nic for nic in self._nics if nic.end == (subnet.host, subnet.adapter))
            answer = self._ask("Reading InfiniBand counters", nic, [probe := _errors(nic)])
            later = _fact(probe, answer)
            return replace(subnet, later_errors=later, later_evidence=answer.evidence)

        return replace(sweep, subnets=tuple(map(again, sweep.subnets)))

    def _sweep_from(self, nic: Nic) -> Sweep:
        probes = (
            discover := _query("ibnetdiscover", _topology, nic),
            states := _query("iblinkinfo -l", infiniband.parse_states, nic),
            manager := _query("sminfo", infiniband.parse_manager, nic),
            managers := _query("saquery SMIR", infiniband.parse_managers, nic),
            errors := _errors(nic),
        )
        answer = self._ask("Sweeping InfiniBand", nic, [_TOOLS, *probes])
        tools, topology = _fact(_TOOLS, answer), _fact(discover, answer)
        if isinstance(topology, Unknown):
            lack = tools if isinstance(tools, Unknown) else topology
            return Sweep(lack=lack, evidence=answer.evidence)
        subnet = Subnet(
            *nic.end,
            evidence=answer.evidence,
            topology=topology,
            states=_fact(states, answer),
            errors=_fact(errors, answer),
            manager=_fact(manager, answer),
            managers=_fact(managers, answer),
        )
        return Sweep((subnet,))

    def _able(self, hosts: Iterable[str]) -> set[str]:
        """The programs may be on a single node."""
        errands = [self._errand(host, [_TOOLS]) for host in dict.fromkeys(hosts)]
        answers = self._fleet.probe(None, self._fleet.output.unused_folder("ib-tools"), errands)
        return {
            answer.label for answer in answers if not isinstance(_fact(_TOOLS, answer), Unknown)
        }

    def _ask(self, title: str, nic: Nic, probes: Iterable[Probe[Any]]) -> Answer:
        # As a job, for the size of the reply: a large subnet's is tens of megabytes.
        errands = [self._errand(nic.end.device, probes)]
        [answer] = self._fleet.launch(title, self._fleet.output.unused_folder("ib"), errands)
        return answer

    def _errand(self, host: str, probes: Iterable[Probe[Any]]) -> Errand:
        node = self._nodes[host]
        script = collection_script(node.subject.settings, probes, node.become)
        return Errand(host, node.target, script)


def _fact(probe: Probe[Fact], answer: Answer) -> Fact | Unknown:
    replies, trouble = answer.transcript.replies, answer.transcript.trouble
    if trouble and (probe.name not in replies or replies[probe.name].status is None):
        return Unknown(f"cannot sweep from {answer.label}: {trouble.message}", trouble.remedy)
    return parse_fact(probe, replies)
