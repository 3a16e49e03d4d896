"""The arguments that each module takes. docs/playbooks.md describes them."""

from typing import Annotated

from pydantic import Field, model_validator

from fabverify.documents.schema import Band, Count, Environment, Lowercase, Schema, Seconds, Size
from fabverify.model.benchmarks import Algorithm, Collective, Scope
from fabverify.model.units import GIB, MIB


class Nccl(Schema):
    """One nccl-tests benchmark, and how the nodes are grouped for it."""

    scope: Annotated[Scope, Lowercase]
    collective: Annotated[Collective, Lowercase] = "all_reduce"
    algorithm: Annotated[Algorithm, Lowercase] | None = None
    min_size: Size = 512 * MIB
    max_size: Size = 8 * GIB
    step_factor: Annotated[Count, Field(ge=2)] = 2
    iterations: Count = 20
    env: Environment = Field(default_factory=dict)
    busbw: Band | None = None
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _sizes_in_order(self) -> "Nccl":
        if self.min_size > self.max_size:
            raise ValueError("min_size (512MiB unless set) is larger than max_size")
        return self

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.collective, self.algorithm)))
