"""A client for the HTTP service."""

import ipaddress
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx

from cityguard_ray.data.inputs import ImageInputs, each_image, encoded
from cityguard_ray.errors import BudgetError, CityGuardError, InputError
from cityguard_ray.serving.replies import (
    BudgetReply,
    EmbedReply,
    EraseReply,
    FlowReply,
    RecordReply,
    SearchReply,
)


class Client:
    """Optional fields are passed by their names in the HTTP API.

    An image is a path, bytes, a PIL image or an array. Several are frames of one track.
    """

    def __init__(self, url: str, key: str, timeout: float = 120) -> None:
        self.url = url if "://" in url else f"http://{url}"
        if not (key := key.strip()) or not (key.isascii() and key.isprintable()):
            raise InputError("That is not a key. Make one with `cityguard keys create`.")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {key}"},
                timeout=timeout,
                # A proxy has no business with local pictures.
                trust_env=not is_loopback(urlsplit(self.url).hostname or ""),
            )
        except (httpx.InvalidURL, ValueError):
            raise InputError(f"{url!r} is not a URL. Write it as http://127.0.0.1:8000.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def search(self, images: ImageInputs, purpose: str, **fields: Any) -> SearchReply:
        """The verdict is per comparison, as over HTTP, unless `false_alarm_rate` is given."""
        return self._upload("/v1/search", images, {"purpose": purpose, **fields})

    def add(self, images: ImageInputs, track: str, camera: str, **fields: Any) -> RecordReply:
        return self._upload("/v1/records", images, {"track": track, "camera": camera, **fields})

    def erase(self, track: str) -> EraseReply:
        return self._call("DELETE", "/v1/records/" + quote(track, safe="").replace(".", "%2E"))

    def embed(self, images: ImageInputs, **fields: Any) -> EmbedReply:
        return self._upload("/v1/embed", images, fields)

    def budget(self) -> BudgetReply:
        return self._call("GET", "/v1/budget")

    def flows(
        self,
        since: datetime | str | float,
        until: datetime | str | float,
        epsilon: float,
        **fields: Any,
    ) -> FlowReply:
        body = {"since": since, "until": until, "epsilon": epsilon, **fields}
        return self._call("POST", "/v1/flows", json=_sendable(body))

    def _upload(self, route: str, images: ImageInputs, fields: dict[str, Any]) -> Any:
        # File names are not sent: they often say who is in the picture.
        files = [("image", ("crop", encoded(image))) for image in each_image(images)]
        return self._call("POST", route, files=files, data=_sendable(fields))

    def _call(self, method: str, route: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, route, **request)
        except httpx.HTTPError as error:
            raise CityGuardError(f"Cannot reach {self.url}: {error}. Is the service up?") from None
        if "json" not in response.headers.get("content-type", ""):
            raise CityGuardError(
                f"{self.url} answered {response.status_code}: {response.text[:200]}"
            )
        document = response.json()
        if response.is_success:
            return document
        if document.get("type") == "urn:cityguard:budget-spent":
            raise BudgetError(document["detail"])
        remediable = response.is_client_error and response.status_code != 429
        raise (InputError if remediable else CityGuardError)(document.get("detail", response.text))


def _sendable(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value is not None
    }


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
