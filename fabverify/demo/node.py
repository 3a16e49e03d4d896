"""The one description of a simulated node, from which its files and its behaviour follow."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

SICK_GPU = 3

_FILE = "node.json"


@dataclass(frozen=True)
class Nic:
    name: str
    up: bool = True
    rate_gbps: int = 400
    pcie_lanes: int = 16
    firmware: str = "28.41.1000"
    mtu: int = 4096
    bit_error_rate: str = "15E-255"
    flaps: bool = False
    swapped: bool = False  # its cable, with that of the other NIC of its pair
    switch_pfc: bool = True
    switch_mtu: int = 9214


@dataclass(frozen=True)
class SimulatedNode:
    """By default, a healthy server with eight H100s and eight InfiniBand NICs."""

    name: str
    seed: int = 0
    leaf: str = "a"  # names the leaf switches that it is under, one for each rail
    uplink_health: float = 1.0  # of those leaves
    gpus: int = 8
    driver: str = "550.127.08"
    driver_library: str = "550.127.08"
    fabric_manager: str = "550.127.08"
    nics: tuple[Nic, ...] = tuple(Nic(f"mlx5_{index}") for index in range(8))
    memlock: int | None = None
    slurmd_memlock: int | None = None
    nccl_conf: str = ""
    has_verbs_provider: bool = True
    has_peermem: bool = True
    has_acs: bool = False
    kernel: str = "5.15.0-122-generic"
    nvlink_health: float = 1.0
    hangs: bool = False
    busy: bool = False
    reachable: bool = True
    # These are about one GPU, the SICK_GPU.
    xid: int | None = None
    ecc_errors: int = 0
    throttled: bool = False
    nvlinks: int = 18

    def save(self, root: Path) -> None:
        (root / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, root: Path) -> "SimulatedNode":
        fields = json.loads((root / _FILE).read_text())
        return cls(**{**fields, "nics": tuple(Nic(**nic) for nic in fields["nics"])})
