"""One benchmark task of a playbook."""

from dataclasses import dataclass

from fabverify.playbook.modules import Nccl


@dataclass(frozen=True, slots=True)
class Stage:
    test: str  # tells stages of the same scope apart, as in all_reduce-ring
    benchmark: Nccl

    @property
    def name(self) -> str:
        return self.benchmark.scope
