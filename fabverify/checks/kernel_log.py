"""Xids, SXids and other faults in the kernel's log."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabverify.checks.check import Subject, check
from fabverify.checks.figures import xid_classes
from fabverify.facts.kernel_log import Event, KernelLog, signs
from fabverify.facts.probe import absent, known, need
from fabverify.model.results import WORST_FIRST, Finding, Status

DMESG = "`dmesg`, as root where it is restricted"
HIDDEN_LOG = "a container is shown none of the kernel's log"

_FATAL = re.compile(r"(?<![\w-])fatal\b", re.IGNORECASE)
_LOOK_UP = "Look the code up in NVIDIA's Xid catalogue; the evidence has the whole line."
_RESET_SWITCHES = (
    "Reboot, which resets the NVSwitches. If it comes back, have the baseboard seen to."
)


def _log(node: Subject) -> KernelLog:
    log = need(node.facts.kernel_log)
    if log.is_empty and node.facts.is_container:
        raise absent("not-applicable", HIDDEN_LOG)
    return log


@check("gpu.xid", DMESG)
def gpu_xid(node: Subject) -> Iterator[Finding]:
    """The kernel has logged no Xid or SXid that tells of a hardware fault, since boot or within
    `window_hours`. `codes` changes what a code means, as in `{94: fail, 119: ignore}`.

    The driver reports faults here that no query shows afterwards.
    """
    log = _log(node)
    hours = node.settings.checks.xid.window_hours
    if log.is_empty:
        remedy = "Look for earlier Xids with `journalctl -k -b`."
        yield Finding("warn", "the kernel's log has been cleared, so past Xids are unseen", remedy)
        return
    period = f"in the last {hours:g} h" if hours else "since boot"
    held = log.hours_held
    for finding in xid_findings(log.within(hours), node, period):
        if finding.status == "pass" and held is not None and (not hours or held < hours):
            message = f"no Xid that tells of a fault in the {held:.1f} h that the log still holds"
            yield replace(finding, message=message)
        else:
            yield finding


def xid_findings(events: Iterable[Event], node: Subject, period: str) -> Iterator[Finding]:
    """The worst of each device, and the first of those: later ones are often its consequences."""
    report = known(node.facts.gpus)
    names = {gpu.pci.rpartition(".")[0]: gpu.name for gpu in (report.gpus if report else ())}
    judged = [(e, _xid(e, node)) for e in events if e.kind in ("Xid", "SXid")]
    faults = [(event, finding) for event, finding in judged if finding]
    worst: dict[str, Finding] = {}
    for event, finding in sorted(faults, key=lambda fault: WORST_FIRST.index(fault[1].status)):
        worst.setdefault(names.get(event.device, event.device), finding)
    for item, finding in worst.items():
        yield replace(finding, message=f"{finding.message}, {period}", item=item)
    if not worst:
        yield Finding("pass", f"no Xid that tells of a fault {period}")


def _xid(event: Event, node: Subject) -> Finding | None:
    is_fatal = _FATAL.search(event.text) is not None
    severity, meaning, remedy = "warn", "", _LOOK_UP
    if event.kind == "SXid":
        severity, remedy = "fail" if is_fatal else "warn", _RESET_SWITCHES
        meaning = f" (a {'' if is_fatal else 'non-'}fatal NVSwitch error)"
    elif kind := xid_classes().get(event.code):
        severity = "warn" if kind.only_if_fatal and not is_fatal else kind.severity
        meaning, remedy = f" ({kind.codes[event.code]})", kind.remedy
    severity = node.settings.checks.xid.codes.get(event.code, severity)
    status: Status = "fail" if severity == "fail" else "warn"
    message = f"{event.kind} {event.code}{meaning}"
    return None if severity == "ignore" else Finding(status, message, remedy)


@check("host.kernel_log", DMESG)
def host_kernel_log(node: Subject) -> Iterator[Finding]:
    """The kernel has logged no PCIe, memory, CPU, NIC, cable or disk fault since boot.

    These come before the crash that ends a long job.
    """
    if (log := _log(node)).is_empty:
        raise absent("blocked", "the kernel's log has been cleared")
    latest = {event.kind: event for event in log.events}
    found = [sign for sign in signs().values() if sign.name in latest]
    for sign in found:
        yield Finding("warn", f"logged: {latest[sign.name].text}", sign.remedy, item=sign.name)
    if not found:
        yield Finding("pass", "no hardware fault is logged")
