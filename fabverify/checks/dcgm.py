"""DCGM's diagnostic."""

from collections.abc import Iterator

from fabverify.checks.check import Subject, check
from fabverify.facts.dcgm import DIAG
from fabverify.model.results import Finding, Status
from fabverify.model.text import counted

_REMEDY = "Follow DCGM's advice in the evidence; `dcgmi diag -r 3` looks deeper."


@check("dcgm.diag", "`dcgmi diag -j`", probes=(DIAG,), stage="diagnostics", uses_gpus=True)
def dcgm_diag(node: Subject) -> Iterator[Finding]:
    """DCGM's diagnostic passes at `level` 1 to 4, by default 2. It runs only on idle GPUs.

    It tests memory, PCIe and, from level 3, compute and power, which no collective stresses.
    """
    outcomes = node.read(DIAG)
    statuses: tuple[Status, ...] = ("fail", "warn")
    for status in statuses:
        if found := [outcome for outcome in outcomes if outcome.status == status]:
            tests = ", ".join(dict.fromkeys(outcome.test for outcome in found))
            first = max(found, key=lambda outcome: bool(outcome.warning))
            said = ": ".join(filter(None, (first.gpu, first.warning))) or "no reason given"
            yield Finding(status, f"{tests} did not pass ({said})", _REMEDY)
            return
    passed = {outcome.test for outcome in outcomes if outcome.status == "pass"}
    level = node.settings.checks.diag.level
    yield Finding("pass", f"{counted(len(passed), 'test')} passed at level {level}")
