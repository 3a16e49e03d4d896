"""Nodes as the inventory describes them, for --plan to use where it cannot ask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from fabverify.checks.check import Subject
from fabverify.checks.expectations import expectations_of
from fabverify.facts.node import NodeFacts, parse_facts
from fabverify.facts.python import Python
from fabverify.facts.rdma import Port, RdmaDevice
from fabverify.facts.software import Mpirun
from fabverify.hardware.platforms import platforms
from fabverify.inventory.nodes import Node
from fabverify.model.benchmarks import Collective
from fabverify.remote.script import Reply
from fabverify.runner.survey import Surveyed

_USUAL_GPUS = 8


def assumed_nodes(nodes: Sequence[Node]) -> dict[str, Surveyed]:
    described = {node.name: (node.settings, _facts(node)) for node in nodes}
    expected = expectations_of(described, len(nodes))
    subjects = {name: Subject(name, *described[name], expected[name]) for name in described}
    return {n.name: Surveyed(subjects[n.name], n.target, "", n.become, True) for n in nodes}


def _facts(node: Node) -> NodeFacts:
    settings = node.settings
    platform = platforms()[settings.platform] if settings.platform else None
    gpus = settings.gpu_count or (platform.gpu_count if platform else _USUAL_GPUS)
    report = f"<nvidia_smi_log>{'<gpu/>' * gpus}</nvidia_smi_log>"
    folder = f"{settings.nccl_tests_dir.rstrip('/')}/" if settings.nccl_tests_dir else ""
    port = Port(1, "ACTIVE", "LinkUp", None, settings.rdma_rate_gbps)
    nics = (
        RdmaDevice(name, None, None, settings.fabric, "usable", (port,))
        for name in settings.rdma_devices
    )
    return replace(
        parse_facts({"gpus": Reply(report, 0)}),
        hostname=node.name,
        rdma=tuple(nics),
        nccl_tests={
            collective: f"{folder}{collective}_perf" for collective in get_args(Collective)
        },
        mpirun=Mpirun(settings.mpirun or "mpirun", "mpirun (Open MPI) 4.1"),
        python=Python(settings.python or "python3", "libnccl.so.2", "2"),
    )
