"""The arguments that each module takes. docs/playbooks.md describes them."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from fabverify.documents.schema import (
    Band,
    Count,
    Environment,
    Lowercase,
    Schema,
    Seconds,
    Size,
    Text,
    as_text,
)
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


def _pattern(value: object) -> re.Pattern[str]:
    try:
        return re.compile(as_text(value), re.MULTILINE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


class Command(Schema):
    """A site's own check. Text alone is the command."""

    cmd: Text
    id: Annotated[str, Field(pattern=r"^site\.[A-Za-z0-9_-]+$")] | None = None
    rc: Annotated[int, Field(ge=0, le=255)] = 0
    pattern: Annotated[re.Pattern[str], BeforeValidator(_pattern)] | None = None
    min: float | None = None
    max: float | None = None
    unit: Text | None = None
    remedy: Text | None = None
    as_job: bool = False
    timeout: Seconds = 60

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"cmd": data}

    @model_validator(mode="after")
    def _in_order(self) -> "Command":
        if self.min is not None and self.max is not None and self.max < self.min:
            raise ValueError("max is below min")
        return self
