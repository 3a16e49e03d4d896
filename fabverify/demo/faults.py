"""The faults that can be planted. Each is a change to the description of one node or NIC."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fabverify.demo.node import SimulatedNode
from fabverify.model.errors import InputError, Origin, suggestion

_OPTION = Origin("--fault")
_DEFAULT_NIC = "mlx5_4"


@dataclass(frozen=True, slots=True)
class Kind:
    description: str
    changes: Mapping[str, Any]  # to the fields of SimulatedNode, or with `on_nic` to those of Nic
    on_nic: bool = False
    on_leaf: bool = False  # it affects every node of the host's leaf group
    needs_roce: bool = False


KINDS = {
    "memlock": Kind("locked memory is limited to 64 KiB", {"memlock": 65536}),
    "port-down": Kind("a NIC has no link", {"up": False}, on_nic=True),
    "half-rate": Kind("a NIC's link came up at 200 Gb/s", {"rate_gbps": 200}, on_nic=True),
    "slow-nic": Kind("a NIC's PCIe link is x8 of x16", {"pcie_lanes": 8}, on_nic=True),
    "socket-fallback": Kind("the verbs provider is missing", {"has_verbs_provider": False}),
    "ib-disabled": Kind("nccl.conf turns RDMA off", {"nccl_conf": "NCCL_IB_DISABLE=1\n"}),
    "slow-node": Kind("NVLink runs at 60% of its speed", {"nvlink_health": 0.6}),
    "slow-uplink": Kind("its leaves' uplinks run at 60%", {"uplink_health": 0.6}, on_leaf=True),
    "hang": Kind("jobs across nodes hang", {"hangs": True}),
    "gpu-missing": Kind("a GPU has fallen off the bus", {"gpus": 7}),
    "driver-mismatch": Kind("the driver was upgraded, no reboot", {"driver_library": "570.86"}),
    "xid": Kind("a GPU's firmware has timed out (Xid 119)", {"xid": 119}),
    "ecc": Kind("a GPU has uncorrectable memory errors", {"ecc_errors": 2}),
    "hot-gpu": Kind("a GPU is throttled by heat", {"throttled": True, "nvlink_health": 0.6}),
    "nvlink-down": Kind("a GPU has 12 of 18 NVLinks", {"nvlinks": 12, "nvlink_health": 0.66}),
    "fabric-manager": Kind("Fabric Manager is too old to start", {"fabric_manager": "535.183.01"}),
    "no-peermem": Kind("nvidia_peermem is not loaded", {"has_peermem": False}),
    "acs": Kind("ACS is on in the PCIe switches", {"has_acs": True}),
    "slurmd-memlock": Kind("slurmd may lock only 8 MiB", {"slurmd_memlock": 8 << 20}),
    "mtu": Kind("a NIC's MTU is 1024", {"mtu": 1024}, on_nic=True),
    "dirty-fibre": Kind("a NIC has bit errors", {"bit_error_rate": "3E-8"}, on_nic=True),
    "flapping": Kind("a NIC's link drops under load", {"flaps": True}, on_nic=True),
    "swapped-cables": Kind("two NICs have each other's cables", {"swapped": True}, on_nic=True),
    "pfc-off": Kind(
        "PFC is off on a NIC's switch port", {"switch_pfc": False}, on_nic=True, needs_roce=True
    ),
    "switch-mtu": Kind(
        "a NIC's switch port has MTU 1500", {"switch_mtu": 1500}, on_nic=True, needs_roce=True
    ),
    "old-firmware": Kind("a NIC has older firmware", {"firmware": "28.36.1010"}, on_nic=True),
    "old-kernel": Kind("the node missed a kernel update", {"kernel": "5.15.0-91-generic"}),
    "nccl-typo": Kind("nccl.conf has a misspelt name", {"nccl_conf": "NCCL_IB_TIMOUT=22\n"}),
    "busy": Kind("someone's job is using the GPUs", {"busy": True}),
    "unreachable": Kind("the node refuses SSH logins", {"reachable": False}),
}

# Each default fault, and the number of its node.
_DEFAULTS = (("memlock", 2), ("port-down", 3), ("socket-fallback", 5), ("slow-node", 7))
_ROCE_DEFAULTS = (
    ("pfc-off", 2, "mlx5_4"),
    ("switch-mtu", 3, "mlx5_1"),
    ("swapped-cables", 7, "mlx5_6"),
)


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    host: str
    nic: str | None = None

    def __str__(self) -> str:
        place = " ".join(filter(None, (self.host, self.nic)))
        return f"{place}: {self.kind}, {KINDS[self.kind].description}"


def default_faults(hosts: list[str]) -> list[Fault]:
    """A small cluster gets only those that it has room for."""
    fitting = [(kind, number) for kind, number in _DEFAULTS if number <= len(hosts)]
    return [parse_fault(f"{kind}:{hosts[number - 1]}", hosts) for kind, number in fitting]


def default_roce_faults(hosts: list[str]) -> list[Fault]:
    """Each is on another NIC, so the last node of a small cluster can take several."""
    return [Fault(kind, hosts[min(n, len(hosts)) - 1], nic) for kind, n, nic in _ROCE_DEFAULTS]


def parse_fault(text: str, hosts: list[str]) -> Fault:
    kind, host, nic, *_ = *text.split(":", 2), "", ""
    if kind not in KINDS:
        raise InputError(_OPTION, f"no fault is named {kind}{suggestion(kind, KINDS)}")
    if host not in hosts:
        raise InputError(_OPTION, f"write {kind}:HOST, with a host from {hosts[0]} to {hosts[-1]}")
    nics = [nic.name for nic in SimulatedNode(host).nics]
    if nic and not KINDS[kind].on_nic:
        raise InputError(_OPTION, f"{kind} affects a whole node; write {kind}:{host}")
    if nic and nic not in nics:
        raise InputError(_OPTION, f"{host} has no NIC {nic}; it has {nics[0]} to {nics[-1]}")
    return Fault(kind, host, (nic or _DEFAULT_NIC) if KINDS[kind].on_nic else None)


def simulated_nodes(
    hosts: Sequence[str], faults: Sequence[Fault], seed: int
) -> list[SimulatedNode]:
    """From 8 nodes up there are two leaf groups, and from 12 up there are three."""
    count = max(1, min(len(hosts) // 4, 3))
    leaves = {host: "abc"[index * count // len(hosts)] for index, host in enumerate(hosts)}
    spread = [
        replace(fault, host=host)
        for fault in faults
        if KINDS[fault.kind].on_leaf
        for host in hosts
        if leaves[host] == leaves[fault.host]
    ]
    return [with_faults(SimulatedNode(h, seed, leaves[h]), [*faults, *spread]) for h in hosts]


def with_faults(node: SimulatedNode, faults: Iterable[Fault]) -> SimulatedNode:
    for fault in faults:
        changes = KINDS[fault.kind].changes
        if fault.host == node.name and fault.nic:
            nics = (replace(nic, **changes) if nic.name == fault.nic else nic for nic in node.nics)
            node = replace(node, nics=tuple(nics))
        elif fault.host == node.name:
            node = replace(node, **changes)
    return node
