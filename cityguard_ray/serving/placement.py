"""How many replicas the service has, what each is given, and where they may run."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cityguard_ray.runtime.capacity import Nodes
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

    def actor_options(self, role: Literal["encoder", "shard"]) -> dict[str, Any]:
        """A job and `ray up` both set OMP_NUM_THREADS=1, which a replica would inherit."""
        cpus, gpus = getattr(self, f"{role}_cpus"), getattr(self, f"{role}_gpus")
        threads = {"OMP_NUM_THREADS": str(max(1, math.floor(cpus)))}
        return {"num_cpus": cpus, "num_gpus": gpus, "runtime_env": {"env_vars": threads}}

    def shard_replicas_per_node(self, nodes: Nodes) -> int:
        """As few as the cluster allows at its largest, so that losing a node loses no shard."""
        hosts = nodes.hosts_for({"CPU": self.shard_cpus, "GPU": self.shard_gpus})
        return math.ceil(self.shard_replicas / hosts) if hosts else 1

    def cpus(self, shards: int) -> int:
        held = shards * self.shard_replicas * self.shard_cpus
        return math.ceil(held + self.max_replicas * self.encoder_cpus)
