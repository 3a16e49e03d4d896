"""Starts the simulated cluster and writes the inventory that leads to it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import paramiko
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fabverify.demo.administration import equip, settle
from fabverify.demo.ethernet import DSCP, make_roce, switch_replies
from fabverify.demo.fabric import cable_plan, laid_cables
from fabverify.demo.faults import Fault, simulated_nodes
from fabverify.demo.infiniband import write_diags
from fabverify.demo.node import SimulatedNode
from fabverify.demo.server import Replies, Server
from fabverify.demo.tree import link_utilities, write_tree
from fabverify.model.errors import InputError, Origin
from fabverify.reports.files import replace_file

_HEADING = "# The SIMULATED cluster of `fabverify demo`. It is there only while the demo runs.\n"
_SWITCH_GROUPS = (("leaves", "leaf", "eos"), ("spines", "spine", "sonic"))


def host_names(count: int) -> list[str]:
    return [f"gpu{number:03}" for number in range(1, count + 1)]


@contextmanager
def simulated_cluster(
    hosts: Sequence[str],
    faults: Sequence[Fault],
    seed: int = 0,
    inventory: Path | None = None,
    fabric: str = "ib",
) -> Iterator[Path]:
    """Gives the inventory's path. The trees and keys live in a folder that only its owner reads."""
    if inventory and inventory.exists() and not _is_ours(inventory):
        raise InputError(Origin(str(inventory)), "it exists, and is not the demo's to replace")
    with tempfile.TemporaryDirectory(prefix="fabverify-demo-", ignore_cleanup_errors=True) as name:
        home = Path(name)
        nodes = simulated_nodes(hosts, faults, seed)
        link_utilities(home / "bin")
        for node in nodes:
            write_tree(node, home / "nodes" / node.name)
            equip(node, home / "nodes" / node.name)
        switches = _build_fabric(nodes, fabric, home)
        logins = {
            node.name: {"PATH": f"{home}/nodes/{node.name}/usr/bin:{home}/bin", "HOME": "/home/ops"}
            for node in nodes
            if node.reachable
        }
        host_key, client_key = _new_key(home / "host_key"), _new_key(home / "client_key")
        server = Server(
            host_key, client_key, logins, lambda host: settle(home / "nodes" / host), switches
        )
        with closing(server):
            entry = f"[127.0.0.1]:{server.port} {host_key.get_name()} {host_key.get_base64()}\n"
            (home / "known_hosts").write_text(entry)
            inventory = inventory or home / "inventory.yml"
            replace_file(inventory, [_inventory(nodes, list(switches), home, server.port)])
            try:
                yield inventory
            finally:
                inventory.unlink(missing_ok=True)


def _build_fabric(nodes: Sequence[SimulatedNode], fabric: str, home: Path) -> Mapping[str, Replies]:
    """Gives the switches that can be logged in to. InfiniBand is read in band, so it has none."""
    (home / "cables.csv").write_text(cable_plan(nodes, fabric))
    if fabric == "ib":
        write_diags(laid_cables(nodes), home / "bin", home / "subnet")
        return {}
    for node in nodes:
        make_roce(node, home / "nodes" / node.name)
    return switch_replies(laid_cables(nodes))


def _is_ours(inventory: Path) -> bool:
    return inventory.is_file() and inventory.read_bytes().startswith(_HEADING.encode())


def _new_key(file: Path) -> paramiko.PKey:
    file.touch(mode=0o600)
    file.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
    )
    return paramiko.PKey.from_path(file)


def _inventory(nodes: Sequence[SimulatedNode], switches: list[str], home: Path, port: int) -> str:
    of_all: dict[str, object] = {
        "ansible_host": "127.0.0.1",
        "ansible_port": port,
        "ansible_user": "{{ inventory_hostname }}",
        "ansible_private_key_file": str(home / "client_key"),
        "ansible_ssh_args": "-F none",  # the user's own SSH configuration is for real hosts
        "fabverify_known_hosts": str(home / "known_hosts"),
        "fabverify_simulated": True,
        "fabverify_cable_plan": str(home / "cables.csv"),
    }
    nccl_env = {"NCCL_SOCKET_IFNAME": "bond0"}
    if switches:
        nccl_env["NCCL_IB_TC"] = str(DSCP * 4 + 2)  # the last two bits ask for ECN
        of_all["fabverify_checks"] = {"roce.qos": {"dscp": DSCP, "lossless": True}}
    of_nodes = {
        **of_all,
        "fabverify_root": f"{home}/nodes/{{{{ inventory_hostname }}}}",
        "fabverify_mpi_host": "{{ inventory_hostname }}",
        # Short, so that a hang is soon over, but enough for all the jobs to share a few cores.
        "fabverify_job_timeout": 6 + len(nodes) // 3,
        "fabverify_platform": "hgx-h100",
        "fabverify_driver_version": ">=550.90",
        "fabverify_fabric": "roce" if switches else "ib",
        "fabverify_rdma_devices": [nic.name for nic in nodes[0].nics],
        "fabverify_memlock": "unlimited",
        "fabverify_nccl_env": nccl_env,
    }
    hosts = {node.name: {"fabverify_leaf_group": node.leaf} for node in nodes}
    groups: dict[str, object] = {"gpu": {"hosts": hosts, "vars": of_nodes}}
    for group, kind, system in _SWITCH_GROUPS if switches else ():
        groups[group] = {
            "hosts": {name: None for name in switches if name.startswith(kind)},
            "vars": {**of_all, "ansible_network_os": system, "fabverify_switch_rules": "roce"},
        }
    return _HEADING + yaml.safe_dump(groups, sort_keys=False)
