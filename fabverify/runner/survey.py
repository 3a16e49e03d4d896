"""The collection pass, and what is expected of each node that answers it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fabverify.checks.check import Subject
from fabverify.checks.expectations import expectations_of
from fabverify.facts.node import NodeFacts, collection_script, parse_facts
from fabverify.facts.probe import known
from fabverify.inventory.nodes import Node
from fabverify.model.results import PREFLIGHT, Finding, result_of
from fabverify.model.target import Become, Target
from fabverify.remote.script import SUDO_REFUSED
from fabverify.remote.transcript import Transcript
from fabverify.runner.fleet import Errand, Fleet
from fabverify.runner.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Surveyed:
    """A node that answered."""

    subject: Subject
    target: Target
    evidence: str
    become: Become
    is_assumed: bool = False  # by --plan, of a node that it could not ask

    def as_root(self) -> "Surveyed":
        return replace(self, become=replace(self.become, enabled=True))


def survey(
    nodes: Sequence[Node], folder: str, fleet: Fleet, ledger: Ledger, elsewhere: int = 0
) -> dict[str, Surveyed]:
    """A node that does not answer gets one result here, and is absent from what is returned."""
    errands = [
        Errand(node.name, node.target, collection_script(node.settings, become=node.become))
        for node in nodes
    ]
    facts: dict[str, NodeFacts] = {}
    evidence: dict[str, str] = {}
    logins: dict[str, Finding] = {}
    refused: set[str] = set()
    try:
        for answer in fleet.probe("Collecting facts", folder, errands):
            host, trouble = answer.label, answer.transcript.trouble
            evidence[host] = answer.evidence
            if trouble:
                logins[host] = Finding("error", trouble.message, trouble.remedy)
            else:
                logins[host] = Finding("pass", "answered")
                facts[host] = facts_in(answer.transcript)
                if any(r.status == SUDO_REFUSED for r in answer.transcript.replies.values()):
                    refused.add(host)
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
        {node.name: (node.settings, facts[node.name]) for node in answered}, len(nodes) + elsewhere
    )
    return {
        node.name: Surveyed(
            Subject(node.name, node.settings, facts[node.name], expected[node.name]),
            node.target,
            evidence[node.name],
            # A password that was refused is not tried again, lest the account be locked.
            replace(node.become, password=None) if node.name in refused else node.become,
        )
        for node in answered
    }


def facts_in(transcript: Transcript) -> NodeFacts:
    facts = parse_facts(transcript.replies)
    if not (clock := known(facts.clock)):
        return facts
    began = transcript.started
    return replace(facts, clock=clock.read_between(began, began + transcript.seconds))
