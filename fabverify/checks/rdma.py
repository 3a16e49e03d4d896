"""RDMA devices and their links."""

from collections.abc import Iterator
from dataclasses import replace

from fabverify.checks.check import Subject, check
from fabverify.checks.expectations import Expectations
from fabverify.facts.probe import need
from fabverify.facts.rdma import Port, RdmaDevice
from fabverify.model.results import Finding, skipped
from fabverify.model.text import counted

NO_RDMA = skipped("not-applicable", "there is no RDMA fabric")

_FIND_NIC = "Compare `lspci` with `ibv_devices`, and look in dmesg for the NIC's driver."
_DECLARE = "If that is by design, declare fabverify_rdma_devices and fabverify_rdma_rate_gbps."
_LAYERS = {"ib": "InfiniBand", "roce": "Ethernet", "efa": "EFA"}


def compute_nics(node: Subject) -> Iterator[tuple[str, RdmaDevice | None]]:
    """Each wanted NIC under the name that the inventory gives it, with the device if present."""
    devices = need(node.facts.rdma)
    for name in node.expected.nics.value:
        yield name, next((device for device in devices if device.is_called(name)), None)


@check("rdma.devices")
def rdma_devices(node: Subject) -> Iterator[Finding]:
    """Every compute NIC is present and can be opened by the login user; libibverbs is installed."""
    if not node.expected.uses_rdma and not node.expected.is_workstation:
        yield NO_RDMA
        return
    if not need(node.facts.rdma):
        remedy = "Load the NIC's RDMA driver (mlx5_ib, efa). If TCP is meant, set fabverify_fabric."
        yield Finding("warn" if node.expected.is_workstation else "fail", "no RDMA device", remedy)
        return
    source, count = node.expected.nics.source, node.expected.nic_count
    if (found := len(node.expected.nics.value)) < count.value:
        message = f"{counted(found, 'compute NIC')} found, expected {count.value}"
        yield Finding("fail", message, _FIND_NIC, None, found, count.value, None, "NICs", "profile")
    for name, device in compute_nics(node):
        yield replace(_presence(device), item=name, expected_from=source)
    if library := need(node.facts.verbs_library):
        yield Finding("pass", f"installed: {library}", item="libibverbs")
    else:
        remedy = "Install rdma-core (libibverbs1 and ibverbs-providers) where jobs run."
        yield Finding("fail", "not installed, so NCCL will use TCP", remedy, "libibverbs")


def _presence(device: RdmaDevice | None) -> Finding:
    if device is None:
        return Finding("fail", "missing from /sys/class/infiniband", _FIND_NIC)
    if device.access == "missing":
        remedy = "Run `modprobe ib_uverbs`. A container needs --device /dev/infiniband."
        return Finding("fail", "has no device node in /dev/infiniband", remedy)
    if device.access == "denied":
        remedy = "Restore rdma-core's udev rule, which makes /dev/infiniband/uverbs* mode 0666."
        return Finding("fail", "the login user cannot open it in /dev/infiniband", remedy)
    return Finding("pass", "present and usable")


@check("rdma.link")
def rdma_link(node: Subject) -> Iterator[Finding]:
    """Every compute NIC's port is active, on the right link layer, at the expected rate."""
    expected = node.expected
    if not expected.uses_rdma:
        yield NO_RDMA
        return
    devices = need(node.facts.rdma)
    if not devices:
        yield skipped("blocked", "there is no RDMA device")
        return
    for name, device in compute_nics(node):
        finding = _link(device, expected) if device else skipped("blocked", "the NIC is missing")
        yield replace(finding, item=name)
    for device in devices:
        if device.name in expected.doubtful_nics:
            finding = _link(device, expected)
            # With no link up at all, there is no doubt left.
            if finding.status == "fail" and expected.nics.value:
                finding = replace(finding, status="warn", remedy=f"{finding.remedy} {_DECLARE}")
            yield replace(finding, item=device.name)


def _link(device: RdmaDevice, expected: Expectations) -> Finding:
    port, fabric = device.port, expected.fabric
    if port.state is None:
        return Finding("error", "sysfs gives no port state", _FIND_NIC)
    if fabric and device.fabric != fabric.value:
        return Finding(
            "fail",
            f"link layer is {port.link_layer}, expected {_LAYERS[fabric.value]}",
            "Set the port's LINK_TYPE with mlxconfig, or correct fabverify_fabric.",
            expected_from=fabric.source,
        )
    if not port.active:
        return Finding(
            "fail",
            f"port is {port.state} ({port.physical_state}), expected ACTIVE",
            _remedy_for_state(port),
            expected_from=expected.nics.source,
        )
    return _rate(port, expected)


def _remedy_for_state(port: Port) -> str:
    if port.state in ("INIT", "ARMED"):
        return "The link is up but no subnet manager has configured it: start opensm or check UFM."
    if port.physical_state == "Disabled":
        return (
            "Enable the port (`ip link set ... up`, or `ibportstate ... enable`); check its cable."
        )
    return "Reseat or replace the cable, and check that the switch port is enabled."


def _rate(port: Port, expected: Expectations) -> Finding:
    rate, wanted = port.rate_gbps, expected.nic_gbps
    if rate is None or wanted is None:
        return Finding("error", "sysfs gives no link rate", "Read it with `ibstat`.")
    measured = Finding(
        "pass",
        f"active at {rate:g} Gb/s{wanted.caveat}",
        value=rate,
        low=wanted.value,
        unit="Gb/s",
        expected_from=wanted.source,
    )
    if rate >= wanted.value:
        return measured
    remedy = "Reseat or replace the cable, and check the speed set on the switch port."
    return replace(
        measured,
        status="fail" if wanted.source else "warn",
        message=f"link runs at {rate:g} Gb/s, expected {wanted.value:g}",
        remedy=remedy if wanted.source else f"{remedy} {_DECLARE}",
    )
