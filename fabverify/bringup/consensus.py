"""What most of the probed nodes have, as settings, and which nodes differ."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fabverify.checks.expectations import expectations_of
from fabverify.facts.node import NodeFacts
from fabverify.facts.probe import known
from fabverify.inventory.settings import Settings
from fabverify.model.hostlist import fold
from fabverify.model.text import excerpt

Value = str | int | float | tuple[str, ...] | None
Shape = Mapping[str, Value]

# Compared between the nodes too, though no setting holds them.
MODEL, NICS_DOWN = "GPU model", "the list of compute NICs that are down"


@dataclass(frozen=True, slots=True)
class Consensus:
    values: Mapping[str, Value]  # without what nobody has, and what has no majority
    differences: tuple[str, ...]  # a line for each group of nodes that has something else


def shape_of(facts: NodeFacts, settings: Settings) -> Shape:
    """The settings that would describe the node as it is, whatever the inventory declares."""
    own = expectations_of({"": (Settings(), facts)}, in_play=1)[""]
    report, binaries = known(facts.gpus), known(facts.nccl_tests) or {}
    folder = binaries.get("all_reduce", "").rpartition("/")[0].removeprefix(settings.root)
    nics = [nic for nic in known(facts.rdma) or () if nic.name in own.nics.value]
    rate = own.nic_gbps.value if own.nic_gbps else None
    return {
        MODEL: report.gpus[0].model if report and report.gpus else None,
        "fabverify_gpu_count": own.gpu_count.value if own.gpu_count else None,
        "fabverify_driver_version": report.driver_version if report and own.driver else None,
        "fabverify_fabric": own.fabric.value if own.fabric else None,
        "fabverify_rdma_devices": own.nics.value or None,
        NICS_DOWN: tuple(nic.name for nic in nics if not nic.port.active) or "empty",
        "fabverify_rdma_rate_gbps": int(rate) if rate and rate == int(rate) else rate,
        "fabverify_nccl_tests_dir": folder or None,
    }


def consensus_of(shapes: Mapping[str, Shape], like: str | None = None) -> Consensus:
    """More than half of the nodes make a majority. With `like`, that node decides."""
    values: dict[str, Value] = {}
    differences = []
    for name in next(iter(shapes.values()), ()):
        votes = Counter(shape[name] for shape in shapes.values())
        usual = shapes[like][name] if like else max(votes, key=votes.__getitem__)
        is_settled = bool(like) or 2 * votes[usual] > len(shapes)
        if is_settled and usual is not None:
            values[name] = usual
        others = f"not {_spoken(usual)}" if is_settled else "and there is no majority"
        for value in votes:
            if value != usual or not is_settled:
                hosts = fold(host for host, shape in shapes.items() if shape[name] == value)
                differences.append(f"{hosts}: {name} is {_spoken(value)}, {others}")
    return Consensus(values, tuple(differences))


def _spoken(value: Value) -> str:
    if value is None:
        return "missing"
    return excerpt(fold(value) if isinstance(value, tuple) else str(value))
