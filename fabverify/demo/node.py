"""The one description of a simulated node, from which its files and its behaviour follow."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

_FILE = "node.json"


@dataclass(frozen=True)
class Nic:
    name: str
    up: bool = True
    rate_gbps: int = 400
    pcie_lanes: int = 16


@dataclass(frozen=True)
class SimulatedNode:
    """By default, a healthy server with eight H100s and eight InfiniBand NICs."""

    name: str
    seed: int = 0
    gpus: int = 8
    driver: str = "550.127.08"
    driver_library: str = "550.127.08"
    nics: tuple[Nic, ...] = tuple(Nic(f"mlx5_{index}") for index in range(8))
    memlock: int | None = None
    nccl_conf: str = ""
    has_verbs_provider: bool = True
    nvlink_health: float = 1.0
    hangs: bool = False
    busy: bool = False
    reachable: bool = True

    def save(self, root: Path) -> None:
        (root / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, root: Path) -> "SimulatedNode":
        fields = json.loads((root / _FILE).read_text())
        return cls(**{**fields, "nics": tuple(Nic(**nic) for nic in fields["nics"])})
