"""Tells a user who has declared nothing how little a pass then proves."""

from collections.abc import Iterable

from fabverify.model.hostlist import fold
from fabverify.model.results import Result

# What each check compares, and the setting that gives it something better than peers to go by.
_DECLARABLE = {
    "gpu.count": ("GPU count", "fabverify_platform"),
    "rdma.link": ("link rate", "fabverify_platform"),
    "gpu.driver": ("driver version", "fabverify_driver_version"),
}


def unverified(results: Iterable[Result]) -> str | None:
    guessed = [
        result
        for result in results
        if result.check in _DECLARABLE
        and result.status == "pass"
        and result.expected_from in (None, "peers")
    ]
    if not guessed:
        return None
    checks = {result.check for result in guessed}
    traits, settings = zip(*(_DECLARABLE[c] for c in _DECLARABLE if c in checks), strict=True)
    return (
        f"Consistent, not verified: {', '.join(traits)} on {fold(r.hosts[0] for r in guessed)}. "
        f"To verify, set {' and '.join(dict.fromkeys(settings))}."
    )
