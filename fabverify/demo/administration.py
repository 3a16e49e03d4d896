"""Lets a simulated node be changed: its systemd, modules and packages, and what follows from them.

The stand-ins only keep their own state in the node's tree. Each new login then finds a node whose
description has followed that state, much as PAM reads its files only when someone logs in.
"""

import re
import shlex
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fabverify.demo import printouts
from fabverify.demo.node import SimulatedNode
from fabverify.demo.tree import text_files, write_file
from fabverify.model.resources import STAND_INS
from fabverify.model.units import KIB, parse_size

_STATE = "var/lib/simulation"
_PROGRAMS = Path(__file__).with_name("programs")
_PROVIDER = "ibverbs-providers"
_PACKAGES = ("rdma-core", "ibverbs-utils", "infiniband-diags", "perftest")
_MODULES = ("mlx5_ib", "ib_uverbs", "ib_umad")
_SERVICES = ("slurmd", "nvidia-persistenced", "nvidia-fabricmanager")
_PAM_MEMLOCK = re.compile(r"^(?:\*|ops)[ \t]+(?:-|soft)[ \t]+memlock[ \t]+(\S+)", re.MULTILINE)
_UNIT_MEMLOCK = re.compile(r"^LimitMEMLOCK=(?:infinity|(\d+)([KMG]?))$", re.MULTILINE)

_settling = threading.Lock()


def equip(node: SimulatedNode, root: Path) -> None:
    """Adds to a tree that `write_tree` has made."""
    for path, text in _files(node):
        write_file(root / path, text)
    start = f"#!/bin/sh\nroot={shlex.quote(str(root))}\nstate=$root/{_STATE}\n"
    for source in _PROGRAMS.glob("*.sh"):
        program = write_file(root / STAND_INS / source.stem, start + source.read_text())
        program.chmod(0o755)
        (root / "usr/bin" / source.stem).symlink_to(program)


def settle(root: Path) -> None:
    """Brings the node's description, and the files that follow from it, up to date."""
    with _settling:
        old = SimulatedNode.load(root)
        new = replace(
            old,
            memlock=_login_memlock(root, old.memlock),
            slurmd_memlock=_slurmd_memlock(root, old.slurmd_memlock),
            has_peermem=(root / "sys/module/nvidia_peermem").exists(),
            has_verbs_provider=(root / _STATE / "packages" / _PROVIDER).exists(),
        )
        if new != old:
            for path, text in dict(text_files(new)).items() - dict(text_files(old)).items():
                (root / path).write_text(text)
            new.save(root)


def _files(node: SimulatedNode) -> Iterator[tuple[str, str]]:
    yield "etc/debian_version", "bookworm/sid\n"
    yield "run/systemd/system/.keep", ""
    yield "proc/sys/vm/max_map_count", "65530\n"
    yield "proc/sys/kernel/numa_balancing", "1\n"
    for package in (*_PACKAGES, _PROVIDER) if node.has_verbs_provider else _PACKAGES:
        yield f"{_STATE}/packages/{package}", ""
    for module in _MODULES:
        yield f"sys/module/{module}/initstate", "live\n"
    for module in (*_MODULES, "rdma_ucm", "nvidia_peermem"):
        yield f"{_STATE}/modules/{module}", ""
    for service in _SERVICES:
        is_broken = service == "nvidia-fabricmanager" and not printouts.runs_fabric_manager(node)
        yield f"usr/lib/systemd/system/{service}.service", "[Service]\n"
        yield f"{_STATE}/units/{service}.enabled", ""
        yield f"{_STATE}/units/{service}.{'broken' if is_broken else 'active'}", ""


def _login_memlock(root: Path, otherwise: int | None) -> int | None:
    files = sorted(root.glob("etc/security/limits.d/*.conf"))
    values = [value for file in files for value in _PAM_MEMLOCK.findall(file.read_text())]
    last = values[-1] if values else ""  # the one that PAM applies
    if last in ("unlimited", "infinity", "-1"):
        return None
    return int(last) * KIB if last.isdecimal() else otherwise


def _slurmd_memlock(root: Path, otherwise: int | None) -> int | None:
    """By the settings that it was last started with."""
    started_with = root / _STATE / "units/slurmd.active"
    limits = _UNIT_MEMLOCK.findall(started_with.read_text()) if started_with.exists() else []
    if not limits:
        return otherwise
    number, unit = limits[-1]
    return parse_size(number + unit) if number else None  # no number is infinity
