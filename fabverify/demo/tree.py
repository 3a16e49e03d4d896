"""Writes a simulated node's file tree: sysfs, procfs, /dev and the programs on its PATH."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from fabverify.demo import perftest, printouts
from fabverify.demo.node import SimulatedNode
from fabverify.demo.pci import nic_address, pci_devices
from fabverify.model.errors import InputError, Origin
from fabverify.model.resources import PACKAGE

# All of this machine that a simulated node can run.
_UTILITIES = ("sh", "timeout", "cat", "date", "env", "head", "od", "readlink", "sleep", "wc")
_FOR_APPLY = ("chmod", "chown", "cp", "ls", "mkdir", "mktemp", "mv", "rm", "sha256sum", "sync")
_OPTIONAL_UTILITIES = ("bash", "tail", *_FOR_APPLY)
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "alltoall")
# The stand-in mpirun plays the whole job, and only needs to hear how each rank was started.
_RANK = r"""if [ -n "$OMPI_COMM_WORLD_SIZE" ]; then
  printf '%s\0' '' '' @WORDS@ "$@" ''; exec env -0
fi
"""
_NCCL = "libnccl.so.2.27.7"


def link_utilities(folder: Path) -> None:
    """Fills a folder for a node's PATH. GNU's tools may go by a name such as gtimeout."""
    folder.mkdir(parents=True)
    for name in (*_UTILITIES, *_OPTIONAL_UTILITIES):
        if path := shutil.which(name) or shutil.which(f"g{name}"):
            (folder / name).symlink_to(path)
        elif name in _UTILITIES:
            raise InputError(Origin("PATH"), f"the demo needs {name}, from coreutils")


def text_files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    """Each path within the tree, and its text."""
    for path, text in (*_system_files(node), *_processes(node), *_rdma_files(node)):
        yield path, f"{text}\n"
    for path, text in _printouts(node):
        yield f"var/{path}", text


def write_tree(node: SimulatedNode, root: Path) -> None:
    for path, text in text_files(node):
        write_file(root / path, text)
    for path, command in _programs(node, root):
        write_file(root / path, f"#!/bin/sh\n{command}\n").chmod(0o755)
    bus = root / "sys/bus/pci/devices"
    bus.mkdir(parents=True)
    for device in pci_devices(node):
        for name, content in device.files.items():
            write_file(
                root / device.folder / name,
                content if isinstance(content, bytes) else f"{content}\n",
            )
        (bus / device.address).symlink_to(f"../../../../{device.folder}")
    for index, nic in enumerate(node.nics):
        link = root / f"sys/class/infiniband/{nic.name}/device"
        link.symlink_to(f"../../../bus/pci/devices/{nic_address(index)}")
    (root / "usr/lib64/libnccl.so.2").symlink_to(_NCCL)
    node.save(root)


def write_file(path: Path, content: str | bytes) -> Path:
    """Makes the folders that lead to it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _limits(memlock: int | None) -> str:
    rows = (
        ("Limit", "Soft Limit", "Hard Limit", "Units"),
        ("Max open files", 65536, 65536, "files"),
        ("Max locked memory", memlock or "unlimited", memlock or "unlimited", "bytes"),
    )
    return "\n".join("{:25} {:<20} {:<20} {:10}".format(*row) for row in rows)


def _system_files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    yield "proc/self/limits", _limits(node.memlock)
    yield (
        "proc/driver/nvidia/version",
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {node.driver}",
    )
    yield "proc/sys/kernel/osrelease", node.kernel
    yield "proc/meminfo", "MemTotal:       2113430924 kB"
    yield "proc/uptime", "86400.00 19000000.00"
    yield "etc/os-release", 'PRETTY_NAME="Ubuntu 22.04.5 LTS"'
    yield "etc/nccl.conf", node.nccl_conf
    yield "usr/lib64/libibverbs.so.1", ""
    yield f"usr/lib64/{_NCCL}", ""
    yield "sys/class/net/lo/operstate", "unknown"
    yield "sys/class/net/bond0/operstate", "up"
    yield "sys/devices/system/cpu/online", "0-223"
    yield "sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance"
    yield "sys/module/mlx5_core/version", "24.10-1.1.4"
    if node.has_peermem:
        yield "sys/module/nvidia_peermem/version", node.driver


def _processes(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    yield "proc/2/comm", "kthreadd"
    yield "proc/900/comm", "slurmd"
    yield "proc/900/limits", _limits(node.slurmd_memlock)
    if printouts.runs_fabric_manager(node):
        yield "proc/800/comm", "nv-fabricmanage"


def _rdma_files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    for index, nic in enumerate(node.nics):
        device = f"sys/class/infiniband/{nic.name}"
        rate = f"{nic.rate_gbps} Gb/sec ({nic.rate_gbps // 100}X NDR)"
        yield f"{device}/board_id", "MT_0000000838"
        yield f"{device}/hca_type", "MT4129"
        yield f"{device}/fw_ver", nic.firmware
        yield f"{device}/node_guid", printouts.unique(node, nic.name).bytes[:8].hex(":", 2)
        yield f"{device}/ports/1/link_layer", "InfiniBand"
        yield f"{device}/ports/1/state", "4: ACTIVE" if nic.up else "1: DOWN"
        yield f"{device}/ports/1/phys_state", "5: LinkUp" if nic.up else "2: Polling"
        yield f"{device}/ports/1/rate", rate if nic.up else "10 Gb/sec (4X SDR)"
        yield f"{device}/ports/1/sm_lid", "0x1" if nic.up else "0x0"
        yield f"{device}/ports/1/counters/link_downed", "1"
        yield f"{device}/ports/1/counters/symbol_error", "0"
        yield f"sys/class/infiniband_verbs/uverbs{index}/ibdev", nic.name
        yield f"dev/infiniband/uverbs{index}", ""


def _printouts(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    """Each is named for the command line that prints it."""
    yield "nvidia-smi -q -x", printouts.nvidia_smi_xml(node)
    yield "nvidia-smi nvlink -s", printouts.nvlink_status(node)
    yield "nvidia-smi nvlink -e", printouts.nvlink_errors(node)
    yield "nvidia-smi topo -m", printouts.topology(node)
    yield "dmesg", printouts.dmesg(node)
    yield "ibv_devinfo", printouts.ibv_devinfo(node)
    yield "dcgmi", printouts.dcgmi_diag(node)
    for nic in node.nics:
        yield f"mlxlink -d {nic.name} -m -c", printouts.mlxlink(nic)
        yield f"perftest {nic.name}", perftest.state(node, nic)


def _programs(node: SimulatedNode, root: Path) -> Iterator[tuple[str, str]]:
    cat = f"exec cat {shlex.quote(str(root / 'var'))}/"
    nvidia_smi = f'{cat}"nvidia-smi $*"'
    if node.driver != node.driver_library:
        nvidia_smi = (
            "echo 'Failed to initialize NVML: Driver/library version mismatch'\n"
            f"echo 'NVML library version: {node.driver_library}'\nexit 18"
        )
    yield "usr/bin/nvidia-smi", nvidia_smi
    yield "usr/bin/mlxlink", f'{cat}"mlxlink $*"'
    for program in ("dmesg", "ibv_devinfo", "dcgmi"):
        yield f"usr/bin/{program}", cat + program
    yield "usr/bin/nv-fabricmanager", f"echo 'Fabric Manager version is : {node.fabric_manager}'"
    yield "usr/bin/uname", f"echo {node.name}"
    yield "usr/bin/id", "echo 0"  # a simulated login has all the privilege that it needs
    yield "usr/bin/stat", "echo 4096 264178865 264178000"
    yield (
        "usr/bin/mpirun",
        '[ "$1" = --version ] && { echo "mpirun (Open MPI) 4.1.7"; exit; }\n'
        + _stand_in("mpirun", str(root)),
    )
    for program in ("ib_write_bw", "ib_write_lat"):
        yield f"usr/bin/{program}", perftest.script(program, root)
    for collective in _COLLECTIVES:
        program = _stand_in("nccl_tests", str(root), collective)
        rank = _RANK.replace("@WORDS@", shlex.join([str(root), collective]))
        yield f"opt/nccl-tests/build/{collective}_perf", rank + program


def _stand_in(module: str, *arguments: str) -> str:
    # Without site-packages Python starts several times faster.
    words = [sys.executable, "-S", "-m", f"fabverify.demo.stand_ins.{module}", *arguments]
    return f'PYTHONPATH={shlex.quote(str(PACKAGE.parent))} exec {shlex.join(words)} "$@"'
