"""Limits on pinned memory."""

import math
from collections.abc import Iterator

from fabverify.checks.check import Subject, check
from fabverify.checks.rdma import NO_RDMA
from fabverify.facts.probe import need
from fabverify.model.results import Finding
from fabverify.model.units import GIB, format_size

# NVIDIA advises unlimited, but a large finite limit works. This is AWS's health check's floor.
_ENOUGH = 16 * GIB


@check("limits.memlock")
def memlock(node: Subject) -> Iterator[Finding]:
    """The login user may pin enough memory for RDMA. It is the soft limit that jobs get."""
    declared = node.settings.memlock
    if declared is None and not node.expected.uses_rdma:
        yield NO_RDMA
        return
    limit, wanted = need(node.facts.memlock), _ENOUGH if declared is None else declared
    message, remedy = f"memlock is {_spoken(limit.soft)}", None
    if limit.soft < wanted:
        message += f", expected {'' if math.isinf(wanted) else 'at least '}{_spoken(wanted)}"
        kind = "soft" if limit.hard >= wanted else "-"
        remedy = (
            f"Put `USER {kind} memlock unlimited` in /etc/security/limits.d/; sshd needs UsePAM."
        )
    yield Finding(
        "fail" if remedy else "pass",
        message,
        remedy,
        value=None if math.isinf(limit.soft) else limit.soft,
        low=None if math.isinf(wanted) else wanted,
        unit="B",
        expected_from="default" if declared is None else "inventory",
    )


def _spoken(size: float) -> str:
    return "unlimited" if math.isinf(size) else format_size(size)
