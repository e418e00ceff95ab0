"""The coordinator reaches the clients and the server by a link, with Ray or without."""

from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from cityguard_ray.federated.client import Client
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.server import Server
from cityguard_ray.federated.site import Site
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.transport.messages import Problem, Request
from cityguard_ray.model.precision import default_device

P = ParamSpec("P")
T = TypeVar("T")
Answers = dict[str, bytes | Problem]  # An encoded message, or why none came.


class Link(Protocol):
    parallel: bool

    def ask(
        self, requests: Mapping[str, Request], shared: bytes | None, timeout: float | None
    ) -> Answers: ...

    def serve(
        self, method: Callable[Concatenate[Server, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    def close(self) -> None: ...


class InProcess:
    """The clients take turns in this process, with the same messages and no time limit."""

    parallel = False

    def __init__(
        self, sites: Sequence[Site], config: FederationConfig, folders: Mapping[str, SiteFolder]
    ) -> None:
        device = default_device(config.device)
        self.clients = {s.name: Client(s, config, folders[s.name], device) for s in sites}
        self.server = Server(config)

    def ask(
        self, requests: Mapping[str, Request], shared: bytes | None, timeout: float | None
    ) -> Answers:
        return {
            site: self.clients[site].answer(request, shared).encode()
            for site, request in requests.items()
        }

    def serve(
        self, method: Callable[Concatenate[Server, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return method(self.server, *args, **kwargs)

    def close(self) -> None:
        self.clients.clear()
