"""InfiniBand: whether every device answered the sweep, and who manages the subnet."""

from collections.abc import Iterator

from fabverify.checks.fabric.cabling_plan import planned_peers
from fabverify.checks.fabric.check import (
    Fabric,
    Placed,
    at,
    fabric_check,
)
from fabverify.checks.fabric.readings import Subnet
from fabverify.checks.fabric.subnets import (
    CHECK_MUTE_DEVICE,
    START_MANAGER,
    about_subnet,
    as_error,
    ib_nics,
    port_states,
    unread_states,
    unswept,
)
from fabverify.checks.fabric.wiring import Nic
from fabverify.facts.probe import Unknown, known
from fabverify.model.results import Finding
from fabverify.model.text import counted


@fabric_check("ib.discovery", "`ibnetdiscover`, `iblinkinfo`", "subnets")
def ib_discovery(fabric: Fabric) -> Iterator[Placed]:
    """Whatever is at the far end of a live link answers. A device that does not is a failure if
    the sweep also missed compute NICs, and an error otherwise.

    These programs exit 0 when a switch does not answer, and say nothing of what is behind it.
    """
    yield from unswept(fabric)
    planned = planned_peers(fabric)
    hides_nics = bool(_hidden(fabric))
    for subnet in fabric.sweep.subnets:
        mute = [end for end, state in port_states(fabric, subnet) if state.faces_silence]
        for end in mute:
            far = f"{planned[end].device}, by the plan," if end in planned else "the far end"
            message = f"the link is up, but {far} does not answer, so the sweep is partial"
            finding = Finding("fail" if hides_nics else "error", message, CHECK_MUTE_DEVICE)
            yield at(fabric, end, finding, planned.get(end))
        if not mute:
            yield about_subnet(fabric, subnet, _completeness(subnet))


def _hidden(fabric: Fabric) -> list[Nic]:
    """Those that have a link, by their own account, and that no sweep reached."""
    unseen = (nic for nic in ib_nics(fabric) if not fabric.wiring.peer(nic.end))
    return [nic for nic in unseen if nic.device.port.physical_state == "LinkUp"]


def _completeness(subnet: Subnet) -> Finding:
    if complaints := subnet.topology.complaints:
        return Finding("error", f"the sweep is partial: {complaints[0]}", CHECK_MUTE_DEVICE)
    if lack := unread_states(subnet):
        return lack
    nodes = [node for node in subnet.topology.nodes.values() if not node.is_inside_switch]
    if len(nodes) < 2:
        message = f"nothing is seen from {subnet.host} {subnet.adapter}"
        return Finding("error", message, "Check its link. A virtual function may not sweep.")
    switches = sum(node.is_switch for node in nodes)
    adapters = counted(len(nodes) - switches, "adapter")
    noun = "switch" if switches == 1 else "switches"
    return Finding("pass", f"{adapters} and {switches} {noun} answered")


@fabric_check("ib.manager", "`sminfo`, `saquery SMIR`", "subnets")
def ib_manager(fabric: Fabric) -> Iterator[Placed]:
    """Each subnet has exactly one master subnet manager, and it answers.

    Ports stay active after it has stopped, until the first link changes and nothing reroutes.
    """
    yield from unswept(fabric)
    for subnet in fabric.sweep.subnets:
        yield about_subnet(fabric, subnet, _manager(fabric, subnet))


def _manager(fabric: Fabric, subnet: Subnet) -> Finding:
    def named(guid: int) -> str:
        end = fabric.wiring.at_address.get(subnet.topology.by_node((guid, 1)))
        return end.device if end else f"0x{guid:016x}"

    managers = subnet.answering
    masters = sorted(named(manager.guid) for manager in managers if manager.is_master)
    if not managers and isinstance(subnet.manager, Unknown):
        return as_error(subnet.manager)
    if not masters:
        message = "no subnet manager is master" if managers else "no subnet manager answers"
        return Finding("fail", message, START_MANAGER, value=0, low=1, high=1)
    # Two masters may not see each other, but each port records which of them configured it.
    ports = (nic.device.port for nic in ib_nics(fabric) if nic.guid in subnet.topology.nodes)
    obeyed = sorted({port.sm_lid for port in ports if port.active and port.sm_lid})
    if (count := max(len(masters), len(obeyed))) > 1:
        where = masters if len(masters) > 1 else [f"LID {lid}" for lid in obeyed]
        message = f"{count} subnet managers are master: {', '.join(where)}"
        remedy = "Stop all but one, or give them the same SM_Key so that one gives way."
        return Finding("fail", message, remedy, value=count, low=1, high=1)
    standby = len(managers) - 1 if known(subnet.managers) else "an unknown number"
    return Finding("pass", f"the master is on {masters[0]}, with {standby} on standby")
