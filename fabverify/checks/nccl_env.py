"""The NCCL settings in effect, against the devices that the node really has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from fabverify.checks.check import Subject, check
from fabverify.checks.rdma import compute_nics
from fabverify.facts.nccl_env import ENVIRONMENT, DeviceFilter, NcclSetting
from fabverify.facts.probe import need
from fabverify.model.hostlist import fold
from fabverify.model.results import Finding
from fabverify.model.text import excerpt

# A rule says what is wrong with a variable that is set, in words that follow its value.
Rule = Callable[[NcclSetting, Subject], Finding | None]


def _is_efa(node: Subject) -> bool:
    return node.expected.fabric is not None and node.expected.fabric.value == "efa"


def _uses_verbs(node: Subject) -> bool:
    return node.expected.uses_rdma and not _is_efa(node)


def _ib_disable(setting: NcclSetting, node: Subject) -> Finding | None:
    if setting.number and _uses_verbs(node):
        return Finding("fail", "turns RDMA off", "Remove it.")
    return None


def _net(setting: NcclSetting, node: Subject) -> Finding | None:
    network = setting.value.lower()
    if network == "socket" and node.expected.uses_rdma:
        return Finding("fail", "forces TCP", "Remove it.")
    if network == "ib" and _is_efa(node):
        return Finding("fail", "bypasses the plugin that EFA needs", "Remove it.")
    return None


def _net_plugin(setting: NcclSetting, node: Subject) -> Finding | None:
    if setting.value.lower() == "none" and _is_efa(node):
        return Finding("fail", "turns off the plugin that EFA needs", "Remove it.")
    return None


def _gdr_level(setting: NcclSetting, node: Subject) -> Finding | None:
    if setting.value in ("0", "LOC") and node.expected.uses_rdma:
        return Finding("warn", "turns GPUDirect RDMA off", "Remove it, unless that is meant.")
    return None


def _ib_hca(setting: NcclSetting, node: Subject) -> Finding | None:
    devices, wanted = need(node.facts.rdma), DeviceFilter.parse(setting.value)
    if not _uses_verbs(node):
        return None
    ports = [(device.name, port.number) for device in devices for port in device.ports]
    chosen = {name for name, port in ports if wanted.selects(name, port)}
    nics = [device.name for _, device in compute_nics(node) if device]
    remedy = f"Set it to ={','.join(nics)} (no quotes or spaces)." if nics else "Remove it."
    if not chosen:
        return Finding("fail", "matches no RDMA device, so NCCL will use TCP", remedy)
    if left_out := [name for name in nics if name not in chosen]:
        # Undeclared compute NICs are our own guess, and the site may know better.
        is_certain = node.expected.nics.source == "inventory" or len(left_out) == len(nics)
        return Finding("fail" if is_certain else "warn", f"leaves out {fold(left_out)}", remedy)
    idle = [e for e in wanted.entries if not any(wanted.names(e, *port) for port in ports)]
    if idle and not wanted.excludes:
        return Finding("warn", f"names {excerpt(','.join(idle))}, which the node lacks", remedy)
    return None


def _socket_ifname(setting: NcclSetting, node: Subject) -> Finding | None:
    if len(setting.value) == 1:
        return Finding("warn", "is ignored by NCCL, being one character", "Write the whole name.")
    running = [name for name, is_running in need(node.facts.interfaces).items() if is_running]
    if any(map(DeviceFilter.parse(setting.value).selects, running)):
        return None
    remedy = f"Name a running interface: {excerpt(', '.join(running))}."
    return Finding("fail", "matches no running interface, so NCCL cannot start", remedy)


_RULES: Mapping[str, Rule] = {
    "NCCL_IB_DISABLE": _ib_disable,
    "NCCL_NET": _net,
    "NCCL_NET_PLUGIN": _net_plugin,
    "NCCL_NET_GDR_LEVEL": _gdr_level,
    "NCCL_IB_HCA": _ib_hca,
    "NCCL_SOCKET_IFNAME": _socket_ifname,
}


@check("nccl.env")
def nccl_env(node: Subject) -> Iterator[Finding]:
    """Nothing in NCCL's effective settings disables RDMA or names a device that is not there."""
    effective = need(node.facts.nccl_env)
    for name, rule in _RULES.items():
        setting = effective.get(name)
        if setting is None or not setting.value:
            yield Finding("pass", "not set", item=name)
            continue
        is_ours = setting.source == ENVIRONMENT and name in node.settings.nccl_env
        source = "fabverify_nccl_env" if is_ours else setting.source
        said = f"{setting.value[:200]!r} in {source}"
        if finding := rule(setting, node):
            yield replace(finding, message=f"{said} {finding.message}", item=name)
        else:
            yield Finding("pass", said, item=name)
