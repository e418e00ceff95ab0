"""Choose the replica that gets a request.

Serve's own router would not ask whether it reaches the store.

Serve sends this module to its proxies by value, so it imports nothing else of the package.
"""

import random
from typing import Any

from ray.serve.config import RequestRouterConfig
from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica

Ranks = list[list[RunningReplica]]
_PROBES = ("/healthz", "/readyz")


class _ReadyFirst(FIFOMixin, RequestRouter):
    """This passes over replicas that say they are not ready, unless all do.

    None is restarted for it.
    """

    def __init__(self, *args: Any, self_node_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.node = self_node_id

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> Ranks:
        ready = [each for each in candidate_replicas if each.routing_stats.get("ready", True)]
        if pending_request is None:
            return [ready or candidate_replicas]
        pending_request.routing_context.should_backoff = True
        return self.rank(ready or candidate_replicas, candidate_replicas, pending_request)

    def rank(
        self, ready: list[RunningReplica], every: list[RunningReplica], request: PendingRequest
    ) -> Ranks:
        raise NotImplementedError


class ApiRouter(_ReadyFirst):
    """This prefers the proxy's own node, and lets no other answer that node's probes."""

    def rank(
        self, ready: list[RunningReplica], every: list[RunningReplica], request: PendingRequest
    ) -> Ranks:
        here = [each for each in every if each.node_id == self.node]
        if here and request.metadata.route in _PROBES:
            return [[each for each in here if each in ready] or here]
        elsewhere = [each for each in ready if each not in here]
        for each in elsewhere:  # So it is asked for its queue first, which a dead host never gives.
            self.replica_queue_len_cache.invalidate_key(each.replica_id)
        near = [each for each in here if each in ready]
        return [near, random.sample(elsewhere, min(2, len(elsewhere)))]


class ShardRouter(_ReadyFirst):
    """This takes the copy that the call's session numbers, so a second call reaches another."""

    def rank(
        self, ready: list[RunningReplica], every: list[RunningReplica], request: PendingRequest
    ) -> Ranks:
        copies = sorted(ready, key=lambda each: each.replica_id.unique_id)
        first = int(request.metadata.session_id or 0) % len(copies)
        return [[each] for each in copies[first:] + copies[:first]]


def routed_by(router: type[_ReadyFirst]) -> RequestRouterConfig:
    """Return a deployment's setting for this router. Its replicas are asked every second."""
    settings: Any = {"request_router_class": router, "request_routing_stats_period_s": 1}
    return RequestRouterConfig(**settings)
