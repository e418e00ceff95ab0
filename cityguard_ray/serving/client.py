"""Call the HTTP service from Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote

from cityguard_ray.data.imaging.inputs import ImageInput, ImageInputs, each_image, encoded
from cityguard_ray.errors import BudgetError, CityGuardError, InputError
from cityguard_ray.gallery.documents import Disclosure, Erasure, FlowReply, FlowSeries
from cityguard_ray.library.replies import (
    BudgetReply,
    EmbedReply,
    EraseReply,
    RecordReply,
    SearchReply,
    SubjectReply,
)
from cityguard_ray.serving.addresses import Addresses

# Within the service's limits on one request, with room to spare for the fields.
_BATCH_IMAGES, _BATCH_BYTES, _BATCH_MATCHES = 64, 12 << 20, 10_000
_PER_IMAGE = ("camera", "time", "x", "y", "w", "h")


class Client:
    """A client calls the service. Optional fields are passed by their names in the HTTP API.

    An image is a path, bytes, a PIL image or an array. Several are frames of one track. A request
    that fails for a passing cause is sent again, to the next address, unless it is an erasure or a
    recount that may have arrived.

    Args:
        url: The service's address, or those of several of its nodes, as a list or with commas.
        key: A key from `cityguard keys create`.
        timeout: The seconds that a call may take, with all of its attempts.

    Raises:
        InputError: An address or the key is malformed. Calls raise it for bad input too,
            `BudgetError` for a spent budget, and `CityGuardError` if no address answers.
    """

    def __init__(self, url: str | Sequence[str], key: str, timeout: float = 180) -> None:
        self._addresses = Addresses(url.split(",") if isinstance(url, str) else url, key, timeout)

    @property
    def url(self) -> str:
        """Return the address that is tried first."""
        return self._addresses.current

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._addresses.close()

    def search(self, images: ImageInputs, purpose: str, **fields: Any) -> SearchReply:
        """Find the tracks most like one person. The reply's `shortlist` says how many to check.

        With a stored `track` or `record`, `images` may be an empty list.
        """
        return self._upload("/v1/search", images, {"purpose": purpose, **fields})

    def search_batch(
        self, images: Iterable[ImageInput], purpose: str, **fields: Any
    ) -> list[SearchReply]:
        """Search once for each image, in as few requests as the service's limits allow.

        `camera`, `time`, `x`, `y`, `w` and `h` may each be a list, with a value for every image.
        """
        frames = [[encoded(image)] for image in each_image(images)]
        own = {n: v for n, v in fields.items() if n in _PER_IMAGE and isinstance(v, list | tuple)}
        if any(len(values) != len(frames) for values in own.values()):
            raise InputError(f"Give {', '.join(own)} once, or once for each image.")
        most, results = min(_BATCH_IMAGES, _BATCH_MATCHES // max(1, int(fields.get("k") or 10))), []
        for some in _batches(frames, most):
            given = fields | {name: values[some] for name, values in own.items()}
            pictures = [frame for (frame,) in frames[some]]
            reply = self._upload("/v1/search/batch", pictures, {"purpose": purpose, **given})
            results += reply["results"]
        return results

    def add_batch(self, tracks: Iterable[Mapping[str, Any]]) -> list[RecordReply]:
        """Add many tracks, each with its `images`, `track`, `camera` and perhaps `time`.

        After a failure, call it again: what was stored is a duplicate, and costs nothing.
        """
        tracks, results = list(tracks), []
        frames = [list(map(encoded, each_image(track["images"]))) for track in tracks]
        same = {(track["track"], track["camera"], track.get("time")) for track in tracks}
        if len(same) < len(tracks) or not all(frames):
            raise InputError("Give each track once, with all of its images.")
        for some in _batches(frames, _BATCH_IMAGES):
            rows = [(t, f) for t, own in zip(tracks[some], frames[some], strict=True) for f in own]
            names = {name for track, _ in rows for name in track} - {"images"}
            fields = {name: [track.get(name) for track, _ in rows] for name in names}
            results += self._upload("/v1/records/batch", [f for _, f in rows], fields)["results"]
        return results

    def add(self, images: ImageInputs, track: str, camera: str, **fields: Any) -> RecordReply:
        """Noise and store one track, as `Gallery.add` does. A repeat costs nothing."""
        return self._upload("/v1/records", images, {"track": track, "camera": camera, **fields})

    def erase(self, track: str, **fields: Any) -> EraseReply:
        """Erase every record of this name, or only those of a `camera`."""
        route = "/v1/records/" + quote(track, safe="").replace(".", "%2E")
        return self._call("DELETE", route, repeatable=False, params=_sendable(fields))

    def erase_records(self, purpose: str, **conditions: Any) -> Erasure:
        """Erase by `records`, `tracks`, `cameras`, `since` or `before`, with a receipt."""
        body = _sendable({"purpose": purpose, **conditions})
        return self._call("POST", "/v1/erasures", bool(body.get("dry_run")), json=body)

    def find_subject(self, images: ImageInputs, purpose: str, **fields: Any) -> SubjectReply:
        """List candidates for somebody who asks what is held about them."""
        return self._upload("/v1/subjects/search", images, {"purpose": purpose, **fields})

    def disclose(self, records: Sequence[str], purpose: str) -> Disclosure:
        """Gather all that is held on the records with these ids."""
        body = {"records": records, "purpose": purpose}
        return self._call("POST", "/v1/subjects/export", json=body)

    def embed(self, images: ImageInputs, **fields: Any) -> EmbedReply:
        """Return one noised vector, which is charged to this key's budget."""
        return self._upload("/v1/embed", images, fields)

    def budget(self) -> BudgetReply:
        """Return this key's ε and quota, and what is left of them."""
        return self._call("GET", "/v1/budget")

    def flows(
        self,
        since: datetime | str | float,
        until: datetime | str | float,
        epsilon: float,
        **fields: Any,
    ) -> FlowReply:
        """Count privately how many people went from camera to camera, as `Gallery.flows` does."""
        body = {"since": since, "until": until, "epsilon": epsilon, **fields}
        return self._call("POST", "/v1/flows", not fields.get("recount"), json=_sendable(body))

    def flow_series(
        self,
        since: datetime | str | float,
        until: datetime | str | float,
        epsilon: float,
        every: str,
        **fields: Any,
    ) -> FlowSeries:
        """Count each period of the length `every`, such as "1h" or "1d"."""
        body = {"since": since, "until": until, "epsilon": epsilon, "every": every, **fields}
        return self._call(
            "POST", "/v1/flows/series", not fields.get("recount"), json=_sendable(body)
        )

    def released_flows(self, **period: Any) -> FlowSeries:
        """List the counts that were released, perhaps only from `since` and before `until`."""
        return self._call("GET", "/v1/flows/released", params=_sendable(period))

    def _upload(self, route: str, images: ImageInputs, fields: dict[str, Any]) -> Any:
        # File names are not sent: they often say who is in the picture.
        files = [("image", ("crop", encoded(image))) for image in each_image(images)]
        return self._call("POST", route, files=files, data=_sendable(fields))

    def _call(self, method: str, route: str, repeatable: bool = True, **request: Any) -> Any:
        response = self._addresses.request(method, route, repeatable, **request)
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
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.isoformat() if isinstance(value, datetime) else value

    return {name: plain(value) for name, value in fields.items() if value is not None}


def _batches(tracks: Sequence[Sequence[bytes]], most_images: int) -> Iterator[slice]:
    start = images = size = 0
    for end, frames in enumerate(tracks):
        images, size = images + len(frames), size + sum(map(len, frames))
        if end > start and (images > most_images or size > _BATCH_BYTES):
            yield slice(start, end)
            start, images, size = end, len(frames), sum(map(len, frames))
    if tracks:
        yield slice(start, None)
