"""Scores the model on published measurements. `python -m tests.hardware.published` prints it."""

import csv
from dataclasses import dataclass

from fabverify.hardware.bandwidth import Range, expected_range
from fabverify.hardware.description import Description
from fabverify.hardware.profiles import fabric_profiles, profile_of
from tests.support import DATA

UNHEALTHY = ("[doubtful]", "[socket-fallback]")
FORCED = {"Ring forced": "ring", "NVLS off": "ring", "NVLSTree forced": "nvls"}


@dataclass
class Scored:
    row: dict
    busbw: float
    expected: Range

    @property
    def is_within(self):
        return self.expected.low <= self.busbw <= self.expected.ceiling

    @property
    def drop_is_caught(self):
        return 0.7 * self.busbw < self.expected.low


def scored_rows():
    """Every healthy measured row at 1 GiB and up that states its hardware."""
    with (DATA / "published-bandwidth.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "measured"]
    for row in rows:
        notes, size = row["algo_notes"], int(row["size_bytes"] or 0)
        if size < 1 << 30 or not row["nodes"] or any(tag in notes for tag in UNHEALTHY):
            continue
        hardware = Description(
            gpu=profile_of(row["platform"]),
            gpus_per_node=int(row["gpus_per_node"]),
            nodes=int(row["nodes"]),
            nics=int(row["nics_per_node"] or 0),
            nic_gbps=float(row["nic_gbps"] or 0),
            fabric=fabric_profiles().get(row["fabric"].removeprefix("mnnvl+")),
            collective=row["collective"],
            algorithm=next((algo for words, algo in FORCED.items() if words in notes), None),
        )
        yield Scored(row, float(row["busbw_gbs"]), expected_range(hardware.setup(), size))


if __name__ == "__main__":
    scores = list(scored_rows())
    for score in scores:
        if not (score.is_within and score.drop_is_caught):
            print(score.row["platform"], score.row["algo_notes"], score.busbw, score.expected.low)
    errors = sorted(abs(score.expected.typical / score.busbw - 1) for score in scores)
    print(f"{sum(s.is_within for s in scores)} of {len(scores)} lie between low and ceiling")
    print(f"{sum(s.drop_is_caught for s in scores)} would fail after a drop of 30%")
    print(f"typical is off by {errors[len(errors) // 2]:.1%} in the median")
