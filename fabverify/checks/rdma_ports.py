"""Each compute NIC in depth: its PCIe link, firmware, MTU, counters and signal."""

from collections.abc import Iterator, Mapping

from fabverify.checks.check import Subject, check
from fabverify.checks.figures import error_counters
from fabverify.checks.rdma import SYSFS, each_nic, of_adapter, present_nics, while_up
from fabverify.checks.traits import firmware_trait, host_traits, nic_traits
from fabverify.facts.ports import Signal
from fabverify.facts.probe import need, shown
from fabverify.facts.rdma import RdmaDevice
from fabverify.model.results import Finding, Status, skipped
from fabverify.model.text import counted

CLEAN = "Clean and reseat the cable at both ends, or replace it or its transceivers."

# InfiniBand's specification allows 1e-12. DeepOps drains a node at about 1e-9.
_POOR_BER, _BAD_BER = 1e-12, 1e-9
_MOST_FLAPS = 4  # Azure's health checks drain a node at five


def port_errors(node: Subject, nic: RdmaDevice) -> Mapping[str, int]:
    return of_adapter(node, nic, need(node.facts.counters).get(nic.name), "RDMA error counters")


@check("rdma.manager", SYSFS)
def rdma_manager(node: Subject) -> Iterator[Finding]:
    """A subnet manager has configured each active InfiniBand port.

    Without one a port has no address and no routes.
    """

    def manager(nic: RdmaDevice) -> Finding:
        if lid := node.exposed(while_up(nic).port.sm_lid, "the subnet manager's LID"):
            return Finding("pass", f"configured by the subnet manager at LID {lid}")
        return Finding("fail", "no subnet manager is known to it", "Start opensm, or check UFM.")

    return each_nic(node, manager, "ib")


@check("rdma.pcie", "`/sys/bus/pci`")
def rdma_pcie(node: Subject) -> Iterator[Finding]:
    """Each compute NIC's PCIe link is the best that it and its slot can do, and can carry the
    port's rate.

    A NIC on half its lanes still reports its full rate, and delivers half.
    """

    def pcie(nic: RdmaDevice) -> Finding:
        what = "NIC PCIe links"
        device = of_adapter(node, nic, need(node.facts.pci).get(nic.pci or ""), what)
        link = of_adapter(node, nic, device.link, what)
        best = of_adapter(node, nic, device.own_best, what).in_slot(device.slot_best)
        rate = nic.port.rate_gbps if nic.port.active else None
        is_enough = link.gbps >= (rate or 0)
        # A guest's slot is made up, so there it is only the rate that counts.
        if link.gbps < best.gbps and not (is_enough and node.facts.is_virtual):
            remedy = "Reseat the NIC and its riser, and check the slot's settings in the BIOS."
            message = f"PCIe link is {link}, expected {best}"
            status: Status = "warn" if is_enough else "fail"
            return Finding(
                status, message, remedy, value=round(link.gbps), low=round(best.gbps), unit="Gb/s"
            )
        if not is_enough:
            message = f"PCIe link is {link}, too slow for {rate:g} Gb/s"
            return Finding("warn", message, "Move the NIC to a faster slot.")
        return Finding("pass", f"PCIe link is {link}")

    return each_nic(node, pcie, "ib", "roce")


@check("rdma.firmware", SYSFS)
def rdma_firmware(node: Subject) -> Iterator[Finding]:
    """Compute NICs with one board id have one firmware version.

    A replaced NIC arrives with other firmware, and with other defaults.
    """

    def firmware(nic: RdmaDevice) -> Finding:
        version = of_adapter(node, nic, nic.firmware, "NIC firmware")
        remedy = "Update it with mlxfwmanager."
        return node.expected.peers.compare(firmware_trait(nic), version, remedy)

    return each_nic(node, firmware, "ib", "roce")


@check("rdma.driver", "`/sys/module/mlx5_core`")
def rdma_driver(node: Subject) -> Iterator[Finding]:
    """Like nodes have one version of the RDMA driver stack.

    After a kernel update a node can fall back to the kernel's own driver, and lose GPUDirect.
    """
    present_nics(node, "ib", "roce")
    need(node.facts.system)
    version = shown(host_traits(node.facts)["RDMA driver"], "its RDMA driver")
    remedy = "Install one DOCA-OFED release on all nodes, built for the running kernel."
    yield node.expected.peers.compare("RDMA driver", version, remedy)


@check("rdma.mtu", "`ibv_devinfo`; for RoCE, else `/sys/class/net`")
def rdma_mtu(node: Subject) -> Iterator[Finding]:
    """All compute NICs have one RDMA MTU.

    NCCL fails with access violations or timeouts between ports that differ.
    """

    def mtu(nic: RdmaDevice) -> Finding:
        if not (value := nic_traits(node.facts, while_up(nic))["MTU"]):
            need(node.facts.mtus)
            remedy = "Install ibverbs-providers, and check that `ibv_devinfo` lists it."
            return Finding("error", "ibv_devinfo gives no MTU for it", remedy)
        remedy = "Set one MTU everywhere: on RoCE's interfaces, or in the subnet manager."
        return node.expected.peers.compare("MTU", value, remedy, odd="fail")

    return each_nic(node, mtu, "ib", "roce")


@check("rdma.bond", "`/sys/class/net`")
def rdma_bond(node: Subject) -> Iterator[Finding]:
    """Every member of a bonded compute NIC is up.

    The bond stays ACTIVE on one member, at half its bandwidth.
    """

    def bond(nic: RdmaDevice) -> Finding:
        port = need(node.facts.roce).get(nic.name)
        if not port or not port.bond_members:
            return skipped("not-applicable", "the NICs are not bonded")
        running = need(node.facts.interfaces)
        if down := [member for member in port.bond_members if not running.get(member)]:
            return Finding("fail", f"bond member {', '.join(down)} is down", CLEAN)
        if len(port.bond_members) == 1:
            remedy = f"Add the other port to {port.netdev}."
            return Finding("warn", "the bond has one member", remedy)
        return Finding("pass", f"all {len(port.bond_members)} bond members are up")

    return each_nic(node, bond, "roce")


@check("rdma.counters", f"the error counters in {SYSFS}")
def rdma_counters(node: Subject) -> Iterator[Finding]:
    """No error counter is stuck at its maximum. Totals are not judged, since they have no date;
    `load.rdma` judges their growth.

    A full counter tells of a bad past, and hides new errors.
    """

    def saturation(nic: RdmaDevice) -> Finding:
        counts = port_errors(node, nic)
        limits = {name: counter.sticks_at for name, counter in error_counters().items()}
        if stuck := [name for name, count in counts.items() if count == limits.get(name)]:
            remedy = "Clear the counters (`perfquery -R -C DEVICE`) and run again."
            return Finding("warn", f"saturated, so blind to new errors: {', '.join(stuck)}", remedy)
        return Finding("pass", "no error counter is saturated")

    return each_nic(node, saturation)


@check("rdma.flaps", f"link_downed in {SYSFS}")
def rdma_flaps(node: Subject) -> Iterator[Finding]:
    """No link has gone down at least five more times than the node's steadiest link. That link's
    count stands for reboots and switch maintenance.

    A flapping link is up whenever someone looks, and ends a job each time that it drops.
    """
    counters = need(node.facts.counters)
    nics = present_nics(node, "ib", "roce").values()
    counts = (counters.get(nic.name, {}).get("link_downed") for nic in nics if nic.port.active)
    drops = [count for count in counts if count is not None]
    fewest = min(drops) if len(drops) > 1 else 0

    def flaps(nic: RdmaDevice) -> Finding:
        own = shown(port_errors(node, while_up(nic)).get("link_downed"), "how often links drop")
        message = f"its link has gone down {counted(own, 'time')}"
        if own <= fewest + _MOST_FLAPS:
            return Finding("pass", message)
        remedy = f"{CLEAN} Then clear the count: `perfquery -R -C DEVICE`."
        return Finding("warn", message, remedy, value=own, high=fewest + _MOST_FLAPS, unit="times")

    return each_nic(node, flaps, "ib", "roce")


@check("rdma.signal", "`mlxlink -m -c`, as root")
def rdma_signal(node: Subject) -> Iterator[Finding]:
    """The bit error rate after correction is low, and each transceiver's light and temperature
    are within its own limits.

    A dirty fibre keeps its link up and its rate, and drops packets under load.
    """

    def signal(nic: RdmaDevice) -> Finding:
        signals = need(node.facts.signals)
        reading = shown(signals.get(while_up(nic).name), "its NICs' signal")
        if reading.refusal:
            return _refused(node, nic, signals, f"mlxlink cannot read the NIC: {reading.refusal}")
        rate = reading.bit_error_rate
        if rate is not None and rate > _POOR_BER:
            message = f"bit error rate is {rate:.0e}, expected at most {_POOR_BER:.0e}"
            status: Status = "fail" if rate > _BAD_BER else "warn"
            return Finding(status, message, CLEAN, value=rate, high=_POOR_BER)
        for gauge in reading.gauges:
            if outside := [
                value for value in gauge.readings if not gauge.low <= value <= gauge.high
            ]:
                message = f"{gauge.name} is {outside[0]:g}, outside {gauge.low:g} to {gauge.high:g}"
                return Finding(
                    "warn", message, CLEAN, value=outside[0], low=gauge.low, high=gauge.high
                )
        if reading.advice:
            return Finding("warn", f"mlxlink says: {reading.advice}", CLEAN)
        shown(rate, "a bit error rate")
        return Finding("pass", "the signal is clean", value=rate, high=_POOR_BER)

    return each_nic(node, signal, "ib", "roce")


def _refused(node: Subject, nic: RdmaDevice, signals: Mapping[str, Signal], said: str) -> Finding:
    """Secure Boot's lockdown keeps even root from every adapter, but never from just one."""
    twins = (other for other in need(node.facts.rdma) if other.board == nic.board)
    if any(twin.name in signals and not signals[twin.name].refusal for twin in twins):
        return Finding("error", said, "Look in dmesg for its firmware; reset it with mlxfwreset.")
    return skipped("no-privilege" if node.facts.is_bare_metal else "not-applicable", said)
