"""Everything known of one node, and the script that collects it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fabverify.facts.gpu import GPUS, KERNEL_DRIVER, GpuReport
from fabverify.facts.host import HOSTNAME, INTERFACES, MEMLOCK, Limit
from fabverify.facts.job_shell import rooted
from fabverify.facts.nccl_env import NCCL_ENV, NcclSetting
from fabverify.facts.probe import Fact, Probe, Unknown
from fabverify.facts.rdma import RDMA, RdmaDevice
from fabverify.facts.software import MPIRUN, NCCL_TESTS, VERBS_LIBRARY, Mpirun
from fabverify.inventory.settings import Settings
from fabverify.remote.script import Reply, Script, Step

# nvidia-smi comes last: when it hangs it can take the node with it.
PROBES: tuple[Probe[Any], ...] = (
    HOSTNAME,
    MEMLOCK,
    INTERFACES,
    RDMA,
    NCCL_ENV,
    VERBS_LIBRARY,
    NCCL_TESTS,
    MPIRUN,
    KERNEL_DRIVER,
    GPUS,
)


@dataclass(frozen=True, slots=True)
class NodeFacts:
    """One field for each probe, under the probe's name."""

    hostname: str | Unknown
    memlock: Limit | Unknown
    interfaces: Mapping[str, bool] | Unknown
    rdma: tuple[RdmaDevice, ...] | Unknown
    nccl_env: Mapping[str, NcclSetting] | Unknown
    verbs_library: str | Unknown | None
    nccl_tests: Mapping[str, str] | Unknown
    mpirun: Mpirun | Unknown | None
    kernel_driver: str | Unknown | None
    gpus: GpuReport | Unknown


def collection_script(settings: Settings, probes: Iterable[Probe[Any]] = PROBES) -> Script:
    return Script(
        [
            Step(
                p.name, rooted(settings, p.command(settings)), settings.probe_timeout or p.deadline
            )
            for p in probes
        ]
    )


def parse_facts(replies: Mapping[str, Reply]) -> NodeFacts:
    return NodeFacts(**{probe.name: parse_fact(probe, replies) for probe in PROBES})


def parse_fact(probe: Probe[Fact], replies: Mapping[str, Reply]) -> Fact | Unknown:
    reply = replies.get(probe.name)
    if reply is None or reply.status is None:
        return Unknown(f"cannot read {probe.reads}: the reply was cut off")
    if reply.timed_out:
        remedy = (
            "Look in dmesg for a stuck driver. If it is only slow, set fabverify_probe_timeout."
        )
        return Unknown(f"cannot read {probe.reads}: no answer in time", remedy)
    try:
        return probe.parse(reply)
    except Exception as error:  # a parser's bug costs its own fact and no more
        return Unknown(f"cannot read {probe.reads}: {error}")
