"""Decide how many replicas the service has, what each is given, and where they may run."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.store.tables import cameras
from cityguard_ray.runtime.capacity import Nodes
from cityguard_ray.settings import Settings

APPLICATION = "cityguard"
EVERY_DEPLOYMENT: dict[str, Any] = {
    "logging_config": {"enable_access_log": False},  # The URL of an erasure holds a track's name.
    "health_check_period_s": 2,
    "graceful_shutdown_wait_loop_s": 0.2,
    "max_ongoing_requests": 128,  # Above the gate's limit, whose refusal is a problem document.
}
PROXY_SECONDS = 240  # A proxy waits so long for a replica, whose own deadlines are shorter.
FITS_A_REPLICA = 64_000_000  # Values, in all records together: a million of 64.
ShardsIn = Literal["auto", "replicas", "deployments"]


class Arguments(Settings):
    """A file in `serve_configs/` gives these as its `args`. CPUs and GPUs are per replica."""

    gallery: str = ""
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(2, ge=1)
    # Serve moves no replica back to a node that returns, so all could end up on one.
    max_replicas_per_node: int | None = Field(None, ge=1)
    idle_seconds: float = Field(300, ge=0)  # Before a spare encoder replica is stopped.
    encoder_cpus: float = Field(1, gt=0)
    encoder_gpus: float = Field(0, ge=0, le=1)
    shards_in: ShardsIn = "auto"
    shard_replicas: int = Field(1, ge=1, le=16)
    shard_cpus: float = Field(0.25, gt=0)
    shard_gpus: float = Field(0, ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas must be at most max_replicas.")
        if self.shards_in == "replicas" and (self.shard_replicas > 1 or self.shard_gpus):
            raise ValueError("shard_replicas and shard_gpus are for shards in deployments.")
        return self

    def shards_apart(self, gallery: StoredGallery, already: bool = False) -> bool:
        """Tell whether the shards need deployments. Once they have some, they keep them."""
        if self.shards_in != "auto":
            return self.shards_in == "deployments"
        if already or self.shard_replicas > 1 or self.shard_gpus:
            return True
        with gallery.store.read() as db:
            records = sum(each.records for each in cameras.read(gallery.store, db).values())
        return records * gallery.config.dim > FITS_A_REPLICA

    def actor_options(
        self, role: Literal["encoder", "shard"], environment: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """A job and `ray up` both set OMP_NUM_THREADS=1, which a replica would inherit."""
        cpus, gpus = getattr(self, f"{role}_cpus"), getattr(self, f"{role}_gpus")
        variables = {"OMP_NUM_THREADS": str(max(1, math.floor(cpus))), **(environment or {})}
        return {"num_cpus": cpus, "num_gpus": gpus, "runtime_env": {"env_vars": variables}}

    def shard_replicas_per_node(self, nodes: Nodes) -> int:
        """Allow as few as the cluster can at its largest, so that losing a node loses no shard."""
        hosts = nodes.hosts_for({"CPU": self.shard_cpus, "GPU": self.shard_gpus})
        return math.ceil(self.shard_replicas / hosts) if hosts else 1

    def cpus(self, shards: int) -> int:
        held = shards * self.shard_replicas * self.shard_cpus
        return math.ceil(held + self.max_replicas * self.encoder_cpus)
