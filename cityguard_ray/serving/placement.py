"""How many replicas the service has, what each is given, and where they may run."""

import math
from typing import Self

from pydantic import Field, model_validator

from cityguard_ray.settings import Settings


class Arguments(Settings):
    """The `args` of a file in `serve_configs/`. CPUs and GPUs are per replica."""

    gallery: str = ""
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(2, ge=1)
    idle_seconds: float = Field(300, ge=0)  # Before a spare encoder replica is stopped.
    encoder_cpus: float = Field(1, gt=0)
    encoder_gpus: float = Field(0, ge=0, le=1)
    shard_replicas: int = Field(1, ge=1, le=16)
    shard_cpus: float = Field(0.25, gt=0)
    shard_gpus: float = Field(0, ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas must be at most max_replicas.")
        return self

    def cpus(self, shards: int) -> int:
        held = shards * self.shard_replicas * self.shard_cpus
        return math.ceil(held + self.max_replicas * self.encoder_cpus)
