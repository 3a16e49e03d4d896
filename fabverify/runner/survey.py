"""The collection pass, and the node checks that read it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fabverify.checks.check import Check, Subject
from fabverify.checks.expectations import expectations_of
from fabverify.facts.node import NodeFacts, collection_script, parse_facts
from fabverify.inventory.nodes import Node
from fabverify.model.results import PREFLIGHT, Finding, result_of
from fabverify.model.target import Target
from fabverify.runner.fleet import Errand, Fleet
from fabverify.runner.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Surveyed:
    """A node that answered."""

    subject: Subject
    target: Target
    evidence: str


def survey(nodes: Sequence[Node], folder: str, fleet: Fleet, ledger: Ledger) -> dict[str, Surveyed]:
    """A node that does not answer gets one result here, and is absent from what is returned."""
    errands = [Errand(node.name, node.target, collection_script(node.settings)) for node in nodes]
    facts: dict[str, NodeFacts] = {}
    evidence: dict[str, str] = {}
    logins: dict[str, Finding] = {}
    try:
        for answer in fleet.probe("Collecting facts", folder, errands):
            host, trouble = answer.label, answer.transcript.trouble
            evidence[host] = answer.evidence
            if trouble:
                logins[host] = Finding("error", trouble.message, trouble.remedy)
            else:
                logins[host] = Finding("pass", "answered")
                facts[host] = parse_facts(answer.transcript.replies)
                ledger.add_facts(host, facts[host])
    finally:
        # In inventory order, and also when the run is interrupted.
        ledger.add(
            result_of(logins[name], "ssh.connect", PREFLIGHT, (name,), evidence=evidence[name])
            for name in (node.name for node in nodes)
            if name in logins
        )
    answered = [node for node in nodes if node.name in facts]
    expected = expectations_of(
        {node.name: (node.settings, facts[node.name]) for node in answered}, len(nodes)
    )
    return {
        node.name: Surveyed(
            Subject(node.name, node.settings, facts[node.name], expected[node.name]),
            node.target,
            evidence[node.name],
        )
        for node in answered
    }


def run_checks(checks: Sequence[Check], nodes: Iterable[Surveyed], ledger: Ledger) -> None:
    ledger.add(
        result_of(finding, check.id, PREFLIGHT, (node.subject.name,), evidence=node.evidence)
        for node in nodes
        for check in checks
        for finding in check.findings(node.subject)
    )
