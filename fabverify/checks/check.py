"""The shape of a node check."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fabverify.checks.expectations import Expectations
from fabverify.facts.node import NodeFacts
from fabverify.facts.probe import MissingEvidenceError
from fabverify.inventory.settings import Settings
from fabverify.model.results import Finding


@dataclass(frozen=True, slots=True)
class Subject:
    """A node that answered, with all that is needed to judge it."""

    name: str
    settings: Settings
    facts: NodeFacts
    expected: Expectations


Judge = Callable[[Subject], Iterable[Finding]]


@dataclass(frozen=True, slots=True)
class Check:
    id: str
    judge: Judge

    def findings(self, node: Subject) -> list[Finding]:
        """Never empty and never raising, so that no node passes by silence."""
        findings: list[Finding] = []
        try:
            findings.extend(self.judge(node))
        except MissingEvidenceError as error:
            findings.append(Finding("error", error.fact.unknown, error.fact.remedy))
        except Exception as error:  # one check's bug costs that check and no more
            remedy = "This is a bug in fabverify. Please report it with the evidence."
            findings.append(Finding("error", f"the check crashed: {error!r}", remedy))
        return findings or [Finding("error", "the check found nothing to judge")]


def check(check_id: str) -> Callable[[Judge], Check]:
    return lambda judge: Check(check_id, judge)
