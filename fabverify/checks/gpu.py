"""GPUs and their driver."""

from collections.abc import Iterator

from fabverify.checks.check import Subject, check
from fabverify.facts.gpu import GpuReport
from fabverify.facts.probe import known, need
from fabverify.model.results import Finding, skipped
from fabverify.model.text import counted

_FIND_GPU = "Look for Xid 79 in dmesg and compare with `lspci -d 10de:`; power-cycle the node."
_RELOAD = "Reboot, or reload the nvidia modules, so that the kernel module matches the library."
_LOAD = "Load it (`modprobe nvidia`), or install it for the running kernel."


@check("gpu.count")
def gpu_count(node: Subject) -> Iterator[Finding]:
    """The driver lists every GPU that the node should have, and none is lost."""
    expected = node.expected.gpu_count
    if _driver_fault(node):
        yield skipped("blocked", "GPUs cannot be counted without a working driver")
        return
    report = need(node.facts.gpus)
    count = len(report.gpus)
    message = f"{counted(count, 'GPU')} found"
    if report.lost or not count or not expected:
        detail = f"lost: {', '.join(report.lost)}" if report.lost else report.complaint
        yield Finding("fail", "; ".join(filter(None, (message, detail))), _FIND_GPU, value=count)
        return
    # More than its peers is no fault of this node; more than declared is a wrong inventory.
    is_right = count == expected.value or (count > expected.value and expected.source == "peers")
    remedy = _FIND_GPU if count < expected.value else "Correct fabverify_gpu_count."
    yield Finding(
        "pass" if is_right else "fail",
        message + (expected.caveat if is_right else f", expected {expected.value}"),
        None if is_right else remedy,
        value=count,
        low=expected.value,
        unit="GPUs",
        expected_from=expected.source,
    )


@check("gpu.driver")
def gpu_driver(node: Subject) -> Iterator[Finding]:
    """The NVIDIA driver is loaded, matches its library and is at the wanted version."""
    if fault := _driver_fault(node):
        yield fault
        return
    report, wanted = need(node.facts.gpus), node.expected.driver
    if report.driver_version is None and report.complaint:
        yield skipped("blocked", "the driver cannot be judged while nvidia-smi lists no GPU")
    elif not wanted or not (version := report.driver_version or "")[:1].isdigit():
        yield Finding("error", "nvidia-smi gives no driver version", "Run `nvidia-smi -q -x`.")
    elif not wanted.value.admits(version):
        # Nobody asked for the version that the peers have, so differing from it is only a warning.
        is_declared = wanted.source == "inventory"
        yield Finding(
            "fail" if is_declared else "warn",
            f"driver {version}, {'expected' if is_declared else 'its peers have'} {wanted.value}",
            "Install the wanted driver and reboot, or set fabverify_driver_version.",
            expected_from=wanted.source,
        )
    elif report.complaint:
        yield Finding(
            "warn", f"nvidia-smi complains: {report.complaint}", "Look in dmesg for Xids."
        )
    else:
        yield Finding("pass", f"driver {version}{wanted.caveat}", expected_from=wanted.source)


def _driver_fault(node: Subject) -> Finding | None:
    report = known(node.facts.gpus) or GpuReport(None)
    loaded, complaint = known(node.facts.kernel_driver), report.complaint or ""
    if "version mismatch" in complaint or (loaded and report.driver_version not in (None, loaded)):
        said = complaint or f"nvidia-smi reports {report.driver_version}"
        return Finding(
            "fail", f"kernel module {loaded} does not match its library: {said}", _RELOAD
        )
    # A working nvidia-smi proves a driver even where /proc/driver is hidden.
    no_module = node.facts.kernel_driver is None and report.driver_version is None
    if no_module or "couldn't communicate" in complaint:
        return Finding("fail", "the NVIDIA driver is not loaded", _LOAD)
    if "Failed to initialize NVML" in complaint:
        return Finding("fail", complaint, "Check the permissions of /dev/nvidia*, and dmesg.")
    return None
