"""On Ray, each client is an actor, and so is the server."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate

import ray
import torch

from cityguard_ray.errors import CityGuardError
from cityguard_ray.federated.client import Client
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.server import Server
from cityguard_ray.federated.site import Site
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.links import Answers, P, T
from cityguard_ray.federated.transport.messages import Request
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.precision import default_device
from cityguard_ray.runtime import capacity


class ClientActor:
    """Its one method returns an encoded `Message`, so nothing else has a way out."""

    def __init__(self, site: Site, config: FederationConfig, folder: SiteFolder) -> None:
        context = ray.get_runtime_context()
        torch.set_num_threads(max(1, int(context.get_assigned_resources()["CPU"])))
        keep_freed_memory()
        self._client = Client(site, config, folder, default_device(config.device))
        self._node = context.get_node_id()
        self._restarted = context.was_current_actor_reconstructed

    def answer(self, request: Request, shared: bytes | None) -> bytes:
        where = {"node": self._node, "restarted": self._restarted}
        self._restarted = False
        return self._client.answer(request, shared).model_copy(update=where).encode()


class ServerActor(Server):
    """The server runs under this name in Ray's tools."""


class Actors:
    """Ray restarts a client that dies, and gives it the same request again."""

    parallel = True

    def __init__(
        self,
        sites: Sequence[Site],
        config: FederationConfig,
        folders: Mapping[str, SiteFolder],
        needs: Mapping[str, capacity.Resources],
    ) -> None:
        self._config, self._folders, self._needs = config, folders, needs
        self._sites = {site.name: site for site in sites}
        self.server: Any = ray.remote(num_cpus=0)(ServerActor).remote(config)
        self.clients = {name: self._start(name) for name in self._sites}

    def ask(
        self, requests: Mapping[str, Request], shared: bytes | None, timeout: float | None
    ) -> Answers:
        stored = ray.put(shared)
        calls = {site: self.clients[site].answer.remote(r, stored) for site, r in requests.items()}
        late = ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout)[1]
        answers: Answers = {}
        for site, call in calls.items():
            try:
                answers[site] = "timed out" if call in late else ray.get(call)
            except ray.exceptions.RayError:
                answers[site] = "died"
            if not isinstance(answers[site], bytes):
                # A new actor, since a restarted one would take up the old request.
                ray.kill(self.clients[site])
                self.clients[site] = self._start(site)
        return answers

    def serve(
        self, method: Callable[Concatenate[Server, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            return ray.get(getattr(self.server, method.__name__).remote(*args, **kwargs))
        except ray.exceptions.RayActorError:
            raise CityGuardError(
                "The server died. `resume=True` continues from its last round."
            ) from None

    def close(self) -> None:
        for actor in (self.server, *self.clients.values()):
            ray.kill(actor)

    def _start(self, site: str) -> Any:
        resources = dict(self._needs[site])
        actor = ray.remote(
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
            max_restarts=-1,
            max_task_retries=self._config.max_failures,
        )(ClientActor)
        return actor.remote(self._sites[site], self._config, self._folders[site])
