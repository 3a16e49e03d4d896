"""Writes a simulated node's file tree: sysfs, procfs, /dev and the programs on its PATH."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from fabverify.demo.node import SimulatedNode
from fabverify.model.errors import InputError, Origin
from fabverify.model.resources import PACKAGE

# All of this machine that a simulated node can run.
_UTILITIES = ("sh", "timeout", "cat", "env", "head", "readlink", "sleep")
_OPTIONAL_UTILITIES = ("bash",)
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "alltoall")
_GPU_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
_NIC_BUSES = ("19", "29", "3b", "5c", "9b", "aa", "bb", "da")


def link_utilities(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name in (*_UTILITIES, *_OPTIONAL_UTILITIES):
        if path := shutil.which(name) or shutil.which(f"g{name}"):
            (folder / name).symlink_to(path)
        elif name in _UTILITIES:
            raise InputError(Origin("PATH"), f"the demo needs {name}, from coreutils")


def write_tree(node: SimulatedNode, root: Path) -> None:
    for path, text in (*_system_files(node), *_rdma_files(node)):
        _write(root / path, text)
    for path, command in _programs(node, root):
        _write(root / path, f"#!/bin/sh\n{command}\n").chmod(0o755)
    for index, nic in enumerate(node.nics):
        device = root / f"sys/class/infiniband/{nic.name}/device"
        device.symlink_to(f"../../../devices/0000:{_NIC_BUSES[index]}:00.0")
    node.save(root)


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _system_files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    memlock = node.memlock or "unlimited"
    limits = (
        ("Limit", "Soft Limit", "Hard Limit", "Units"),
        ("Max open files", 65536, 65536, "files"),
        ("Max locked memory", memlock, memlock, "bytes"),
    )
    yield "proc/self/limits", "".join("{:25} {:<20} {:<20} {:10}\n".format(*row) for row in limits)
    yield (
        "proc/driver/nvidia/version",
        f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {node.driver}  Release Build\n",
    )
    yield "var/nvidia-smi.xml", _nvidia_smi_xml(node)
    yield "etc/nccl.conf", node.nccl_conf
    yield "usr/lib64/libibverbs.so.1", ""
    yield "sys/class/net/lo/operstate", "unknown\n"
    yield "sys/class/net/bond0/operstate", "up\n"


def _rdma_files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    for index, nic in enumerate(node.nics):
        device = f"sys/class/infiniband/{nic.name}"
        rate = f"{nic.rate_gbps} Gb/sec ({nic.rate_gbps // 100}X NDR)"
        yield f"{device}/board_id", "MT_0000000838\n"
        yield f"{device}/ports/1/link_layer", "InfiniBand\n"
        yield f"{device}/ports/1/state", "4: ACTIVE\n" if nic.up else "1: DOWN\n"
        yield f"{device}/ports/1/phys_state", "5: LinkUp\n" if nic.up else "2: Polling\n"
        yield f"{device}/ports/1/rate", f"{rate}\n" if nic.up else "10 Gb/sec (4X SDR)\n"
        yield f"sys/devices/0000:{_NIC_BUSES[index]}:00.0/vendor", "0x15b3\n"
        yield f"sys/class/infiniband_verbs/uverbs{index}/ibdev", f"{nic.name}\n"
        yield f"dev/infiniband/uverbs{index}", ""


def _programs(node: SimulatedNode, root: Path) -> Iterator[tuple[str, str]]:
    nvidia_smi = f"exec cat {shlex.quote(str(root / 'var/nvidia-smi.xml'))}"
    if node.driver != node.driver_library:
        nvidia_smi = (
            "echo 'Failed to initialize NVML: Driver/library version mismatch'\n"
            f"echo 'NVML library version: {node.driver_library}'\nexit 18"
        )
    yield "usr/bin/nvidia-smi", nvidia_smi
    yield "usr/bin/uname", f"echo {node.name}"
    yield (
        "usr/bin/mpirun",
        '[ "$1" = --version ] && { echo "mpirun (Open MPI) 4.1.7"; exit; }\n'
        + _stand_in("mpirun", str(root)),
    )
    for collective in _COLLECTIVES:
        program = _stand_in("nccl_tests", str(root), collective)
        yield f"opt/nccl-tests/build/{collective}_perf", program


def _stand_in(module: str, *arguments: str) -> str:
    # Without site-packages Python starts several times faster.
    words = [sys.executable, "-S", "-m", f"fabverify.demo.stand_ins.{module}", *arguments]
    return f'PYTHONPATH={shlex.quote(str(PACKAGE.parent))} exec {shlex.join(words)} "$@"'


def _nvidia_smi_xml(node: SimulatedNode) -> str:
    process = (
        "\t\t\t<process_info>\n\t\t\t\t<pid>48211</pid>\n\t\t\t\t<type>C</type>\n"
        "\t\t\t\t<process_name>/opt/conda/bin/python</process_name>\n\t\t\t</process_info>\n"
    )
    gpus = "".join(
        f'\t<gpu id="00000000:{bus.upper()}:00.0">\n'
        "\t\t<product_name>NVIDIA H100 80GB HBM3</product_name>\n"
        "\t\t<fb_memory_usage>\n\t\t\t<total>81559 MiB</total>\n"
        f"\t\t\t<used>{70212 if node.busy else 0} MiB</used>\n\t\t</fb_memory_usage>\n"
        f"\t\t<processes>\n{process if node.busy else ''}\t\t</processes>\n\t</gpu>\n"
        for bus in _GPU_BUSES[: node.gpus]
    )
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
        f"<nvidia_smi_log>\n\t<driver_version>{node.driver}</driver_version>\n"
        f"\t<attached_gpus>{node.gpus}</attached_gpus>\n{gpus}</nvidia_smi_log>\n"
    )
