"""What one job's output says."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fabverify.model.benchmarks import Row
from fabverify.nccl.signatures import Signature

Carrier = Literal["rdma", "tcp", "gpudirect-tcp", "unrecognised"]

_CARRIERS: Mapping[Carrier, tuple[str, ...]] = {
    "tcp": ("Socket", "FastSocket"),
    "rdma": ("IB", "gIB", "NCCL RDMA Plugin", "UCX"),
    "gpudirect-tcp": ("FasTrak", "GPUDirectTCPX"),
}
_LIBFABRIC = ("AWS Libfabric", "Libfabric", "OFI")
_TCP_PROVIDERS = ("tcp", "sockets")


@dataclass(frozen=True, slots=True)
class Rank:
    number: int
    host: str
    gpu: str


@dataclass(frozen=True, slots=True)
class Problem:
    """A line that reports an error."""

    text: str
    host: str | None
    signature: Signature | None


@dataclass(frozen=True, slots=True)
class HostLog:
    """What the NCCL processes on one host logged."""

    chosen: tuple[str, ...] = ()  # from "Using network"
    routes: tuple[str, ...] = ()  # from "via NET/...", which is what really carries data
    provider: str | None = None  # libfabric's
    devices: tuple[str, ...] = ()
    gdr_channels: int = 0
    plain_channels: int = 0
    cross_node_nvlink: bool = False
    hints: tuple[Signature, ...] = ()  # why RDMA was passed over

    @property
    def network(self) -> str | None:
        """Each process chooses alone, so one on TCP speaks for the host."""
        names = (*self.chosen, *self.routes)
        return min(names, key=lambda name: self._carrier(name) != "tcp", default=None)

    @property
    def carrier(self) -> Carrier | None:
        return self._carrier(self.network) if self.network else None

    def _carrier(self, network: str) -> Carrier:
        if network in _LIBFABRIC:
            return "tcp" if (self.provider or "").startswith(_TCP_PROVIDERS) else "rdma"
        kinds = (kind for kind, names in _CARRIERS.items() if network.startswith(names))
        return next(kinds, "unrecognised")


@dataclass(frozen=True, slots=True)
class NcclRun:
    collective: str | None
    headers: int  # more than one means separate jobs that ran side by side
    ranks: tuple[Rank, ...]
    rows: tuple[Row, ...]
    failed_checks: int | None  # from the "Out of bounds values" line
    avg_busbw: float | None  # depends on the sweep, so it is never judged
    logs: Mapping[str, HostLog]
    problems: tuple[Problem, ...]

    @property
    def finished(self) -> bool:
        return self.failed_checks is not None and self.avg_busbw is not None

    @property
    def has_wrong_values(self) -> bool:
        wrong = (placement.wrong for row in self.rows for placement in row.placements)
        return bool(self.failed_checks) or any(wrong)

    @property
    def first_problem(self) -> Problem | None:
        """The most telling one: a known cause, else an unknown error, else a mere consequence."""

        def rank(problem: Problem) -> int:
            return 1 if problem.signature is None else 2 * problem.signature.secondary

        return min(self.problems, key=rank, default=None)
