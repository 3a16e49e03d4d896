"""What `apply` proposes, and what came of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fabverify.bringup.operation import Change
from fabverify.model.results import Finding, Result


@dataclass(frozen=True, slots=True)
class Edit:
    """A change as it is shown, cleaned of secrets. It knows no host, so that equal ones fold."""

    task: str
    summary: str
    diff: str
    note: str | None


@dataclass(frozen=True, slots=True)
class Pending:
    """A change that has been shown for one host, and what is needed to make it."""

    edit: Edit
    change: Change
    as_root: bool
    notify: tuple[str, ...]
    is_handler: bool


@dataclass(frozen=True, slots=True)
class Proposal:
    edits: Mapping[str, Sequence[Edit]]  # only hosts that need any
    left_alone: Mapping[str, Finding]
    nodes: int


@dataclass
class Outcome:
    """Filled in as the batches are changed."""

    proposal: Proposal
    is_approved: bool = False
    under_way: set[str] = field(default_factory=set)  # empty at the end, unless it is interrupted
    made: dict[str, list[Edit]] = field(default_factory=dict)
    left_alone: dict[str, Finding] = field(default_factory=dict)  # since the proposal
    failed: dict[str, Finding] = field(default_factory=dict)
    fixed: list[Result] = field(default_factory=list)  # as they were before
    remaining: list[Result] = field(default_factory=list)
    signal: int | None = None

    @property
    def not_reached(self) -> list[str]:
        handled = {*self.under_way, *self.made, *self.left_alone, *self.failed}
        return [host for host in self.proposal.edits if host not in handled]

    def exit_code(self, *, is_dry_run: bool) -> int:
        if self.signal:
            return 128 + self.signal
        statuses = set() if is_dry_run else {result.status for result in self.remaining}
        if self.failed or "fail" in statuses:
            return 1
        is_undone = bool(self.not_reached) and not is_dry_run
        is_partial = self.proposal.left_alone or self.left_alone
        return 3 if is_undone or is_partial or "error" in statuses else 0


def problems_in(results: Sequence[Result]) -> dict[str, Result]:
    return {r.id: r for r in results if r.status in ("fail", "error", "warn") and r.hosts}


def seen_fixed(before: Sequence[Result], after: Sequence[Result]) -> list[Result]:
    """Problems that are gone from a check that gave an answer. A skip or an error is none."""
    now = {result.id: result.status for result in after}
    passing = {(r.check, r.hosts) for r in after if r.status == "pass"}
    passing -= {(r.check, r.hosts) for r in after if r.status == "error"}
    return [
        result
        for result in problems_in(before).values()
        if now.get(result.id, "pass") == "pass" and (result.check, result.hosts) in passing
    ]


def made_worse(before: Sequence[Result], after: Sequence[Result]) -> list[Result]:
    """Failures of checks that had none before. A blocked check may always have had its own."""
    troubled = {
        (r.check, r.hosts)
        for r in before
        if r.status in ("fail", "error") or r.skip_reason == "blocked"
    }
    return [
        r for r in after if r.status in ("fail", "error") and (r.check, r.hosts) not in troubled
    ]
