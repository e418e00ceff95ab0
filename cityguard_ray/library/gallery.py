"""A gallery that adds, searches, erases and counts in this process, with no server and no Ray."""

import asyncio
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from cityguard_ray.data.inputs import ImageInputs, each_image, encoded
from cityguard_ray.gallery import folder, records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.governance import releases
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Answer, Query, Shard
from cityguard_ray.serving.replies import FlowReply, RecordReply, SearchReply, rate_per_search
from cityguard_ray.serving.requests import Search, Sighting, Time, moment, optional_moment

if TYPE_CHECKING:  # They import torch, which erasing and counting do without.
    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.serving.service import Service

T = TypeVar("T")


class Gallery(folder.Gallery):
    """Runs the service's own code, under the same ledger and audit log, also beside a service.

    Whoever can open the folder is the operator, so there is no key and no quota. Several images
    are frames of one track. A time is a datetime, ISO 8601 or epoch seconds; without a zone, UTC.
    """

    def add(
        self, images: ImageInputs, track: str, camera: str, *, time: Time | None = None
    ) -> RecordReply:
        """Noise and store one track. Adding it again changes and costs nothing."""
        return _finished(self._service.add(None, track, _sighting(images, camera, time)))

    def search(
        self,
        images: ImageInputs,
        purpose: str,
        *,
        k: int = 10,
        camera: str | None = None,
        time: Time | None = None,
        cameras: str | Iterable[str] = (),
        since: Time | None = None,
        until: Time | None = None,
        false_alarm_rate: float | None = None,
        false_match_rate: float | None = None,
    ) -> SearchReply:
        """The k tracks most like this person, among those in `cameras` from `since` to `until`.

        `camera` and `time` are the query's own. Somebody who is absent gets a match in a share
        `false_alarm_rate` of searches, 0.05 unless `false_match_rate` sets it per comparison.
        """
        names = (cameras,) if isinstance(cameras, str) else tuple(cameras)
        where = Filter(names, optional_moment(since, "since"), optional_moment(until, "until"))
        rates = false_match_rate, rate_per_search(false_alarm_rate, false_match_rate)
        search = Search(_sighting(images, camera, time), purpose, k, where, *rates)
        self._expire()
        self._shard.follow()  # Here a failing store is an error, and not a silent shard.
        return _finished(self._service.search(None, search))

    def erase(
        self, track: str | None = None, *, camera: str | None = None, before: Time | None = None
    ) -> int:
        """Erase the records that meet all the given conditions, and return how many."""
        cutoff = optional_moment(before, "before")
        erased = records.erase(self, track=track, camera=camera, before=cutoff)
        if "_shard" in vars(self):  # Its copies of the vectors go at once.
            self._shard.follow()
        return erased

    def count(self) -> int:
        """The exact number of records, which is not private."""
        self._expire()
        return records.count(self)

    def flows(
        self,
        since: Time,
        until: Time,
        epsilon: float,
        *,
        pairs: Iterable[tuple[str, str]] = (),
        threshold: float | None = None,
        max_seconds: float | None = None,
        purpose: str = "",
    ) -> FlowReply:
        """Private counts of people from camera to camera, charged to the flow budget."""
        window = moment(since, "since"), moment(until, "until")
        routes = tuple((start, end) for start, end in pairs)
        query = FlowQuery(*window, float(epsilon), routes, threshold, max_seconds)
        return cast(FlowReply, private_flows(self, query, None, purpose))

    @cached_property
    def encoder(self) -> "Encoder":
        """Of the gallery's own model, as `add_data` takes it."""
        from cityguard_ray.ingest.provision import open_encoder

        return open_encoder(self)

    def close(self) -> None:
        vars(self).pop("_shard", None)
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _service(self) -> "Service":
        from cityguard_ray.serving.service import Service

        async def answer(queries: list[Query], at_least: int) -> Answer:
            return self._shard.answer(queries, at_least)

        return Service(self, self.encoder, [answer])

    @cached_property
    def _shard(self) -> Shard:
        """Every record, read at the first search."""
        return Shard(self, 0, 1)

    def _expire(self) -> None:
        """A service does this on a timer."""
        records.enforce_retention(self)
        releases.forget_old_replies(self)


def create_gallery(
    path: Path | str,
    model_folder: Path | str,
    policy: Policy,
    *,
    dim: int | None = None,
    store_url: str | None = None,
    cameras: Path | str | None = None,
) -> Gallery:
    """Make an empty gallery for one model and one privacy policy. `cameras` is a camera map."""
    from cityguard_ray.ingest import provision

    made = provision.create_gallery(
        path, model_folder, policy, dim=dim, store_url=store_url, cameras=cameras
    )
    return Gallery(made.path, made.config, made.store)


def _sighting(images: ImageInputs, camera: str | None, time: Time | None) -> Sighting:
    return Sighting(list(map(encoded, each_image(images))), camera, optional_moment(time, "time"))


def _finished(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since the caller's may already run an event loop, as notebooks do."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
