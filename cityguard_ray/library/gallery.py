"""Add, search, erase and count in this process, with no server and no Ray."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.data.imaging.images import Box
from cityguard_ray.data.imaging.inputs import ImageInputs, each_image, encoded
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import Disclosure, Erasure, FlowReply, FlowSeries
from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows, released_flows
from cityguard_ray.gallery.flows.query import window_of
from cityguard_ray.gallery.folder import StoredGallery, absolute_store_url, free_home
from cityguard_ray.gallery.governance import erasure, subjects
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.governance.keys import actor_of
from cityguard_ray.gallery.records import count_unexpired
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.upkeep import backup, changes, integrity, sealing
from cityguard_ray.library.replies import RecordReply, SearchReply, SubjectReply
from cityguard_ray.library.requests import (
    Search,
    Sighting,
    Stored,
    Time,
    for_each,
    optional_moment,
)

if TYPE_CHECKING:  # They import torch, which erasing and counting do without.
    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.library.pipeline import Pipeline

Names = str | Iterable[str]


class Gallery(StoredGallery):
    """A gallery runs the service's own code in this process, under the same ledger and log.

    Whoever can open the folder is the operator, so there is no key and no quota. An `actor` is
    the name to log instead. Several images are frames of one track, and a box is x, y, w and h in
    pixels. A time is a datetime, ISO 8601 or epoch seconds; without a zone, UTC.
    """

    def add(
        self,
        images: ImageInputs,
        track: str,
        camera: str,
        *,
        time: Time | None = None,
        box: Box | None = None,
        actor: str | None = None,
    ) -> RecordReply:
        """Noise and store one track. Adding it again changes and costs nothing.

        Args:
            images: The track's frames.
            track: Its name. Keep people's names out of it.
            camera: The camera that saw it.
            time: When it began.
            box: The person's place in each frame.
            actor: Who adds it, for the audit log.

        Returns:
            The ε that it cost, and whether it was a `duplicate`.

        Raises:
            ConflictError: The track is stored with other images.
            BudgetError: The track has spent its ε, and was erased.
        """
        return self._pipeline.add(None, [track], [_sighting(images, camera, time, box)], actor)[0]

    def search(
        self,
        images: ImageInputs,
        purpose: str,
        *,
        k: int = 10,
        camera: str | None = None,
        time: Time | None = None,
        cameras: Names = (),
        since: Time | None = None,
        until: Time | None = None,
        false_alarm_rate: float | None = None,
        false_match_rate: float | None = None,
        box: Box | None = None,
        tracks: Names = (),
        records: Names = (),
        actor: str | None = None,
    ) -> SearchReply:
        """Find the tracks that look most like one person. The search is logged before it runs.

        Args:
            images: Pictures of the person. There may be none beside `tracks` or `records`.
            purpose: Why, for the audit log.
            k: How many tracks to return.
            camera: The camera that took the pictures.
            time: When it took them. With `camera`, the transit prior then weights the records.
            cameras: The only cameras to search.
            since: The start of the period to search.
            until: Its end, which is left out.
            false_alarm_rate: How often an absent person may get any match, by default 0.05.
            false_match_rate: A rate per comparison, in its place.
            box: The person's place in each picture.
            tracks: The names of stored tracks of the same person, to join the query.
            records: The ids of such tracks.
            actor: Who searches, for the audit log.

        Returns:
            The `matches`, best first, how many are on the `shortlist`, and any `warnings`.

        Raises:
            InputError: A picture or an argument cannot be used.
        """
        period = optional_moment(since, "since"), optional_moment(until, "until")
        rates = false_match_rate, false_alarm_rate
        seen, stored = _sighting(images, camera, time, box), Stored(_all(tracks), _all(records))
        search = Search(seen, purpose, k, Filter(_all(cameras), *period), *rates, stored)
        return self._searchable().search_alone(None, search, actor)

    def find_subject(
        self,
        images: ImageInputs,
        purpose: str,
        *,
        k: int = 20,
        camera: str | None = None,
        time: Time | None = None,
        cameras: Names = (),
        since: Time | None = None,
        until: Time | None = None,
        box: Box | None = None,
        actor: str | None = None,
    ) -> SubjectReply:
        """List candidates for somebody who asks what is held about them.

        The arguments and errors are those of `search`, and the results are always logged.

        Returns:
            The candidate records, and the ε that each has spent.
        """
        period = optional_moment(since, "since"), optional_moment(until, "until")
        seen = _sighting(images, camera, time, box)
        search = Search(seen, purpose, k, Filter(_all(cameras), *period))
        return self._searchable().find_subject(None, search, actor)

    def disclose(self, records: Names, purpose: str, *, actor: str | None = None) -> Disclosure:
        """Gather all that is held on some records, and who has been shown them.

        Args:
            records: Their ids, from `find_subject`.
            purpose: Why, for the audit log.
            actor: Who asks, for the audit log.

        Raises:
            NotFoundError: A record is not in the gallery.
        """
        return subjects.disclose(self, _all(records), purpose, actor_of(None, actor))

    def erase(
        self,
        track: Names | None = None,
        *,
        camera: Names | None = None,
        before: Time | None = None,
        purpose: str = "",
        actor: str | None = None,
    ) -> int:
        """Erase the records that meet all the given conditions, and return how many.

        Args:
            track: One or more names. Alone, a name erases its records in every camera.
            camera: One or more cameras.
            before: The end of the period to erase.
            purpose: Why, for the audit log.
            actor: Who erases, for the audit log.
        """
        named = {
            "tracks": () if track is None else track,
            "cameras": () if camera is None else camera,
        }
        return self.erase_records(purpose, **named, before=before, actor=actor)["erased"]  # type: ignore[arg-type]

    def erase_records(
        self,
        purpose: str,
        *,
        records: Names = (),
        tracks: Names = (),
        cameras: Names = (),
        since: Time | None = None,
        before: Time | None = None,
        dry_run: bool = False,
        actor: str | None = None,
    ) -> Erasure:
        """Erase the records that meet all the given conditions, with a receipt.

        Args:
            purpose: Why, for the audit log.
            records: Ids of records.
            tracks: Names of tracks.
            cameras: Names of cameras.
            since: The start of a period. A record without a time is in none.
            before: Its end, which is left out.
            dry_run: Whether only to say what would go.
            actor: Who erases, for the audit log.

        Returns:
            What was erased, and the `receipt`, which names the audit entry.

        Raises:
            InputError: No condition was given.
        """
        period = optional_moment(since, "since"), optional_moment(before, "before")
        selection = erasure.Selection(_all(tracks), _all(cameras), _all(records), *period)
        result = erasure.erase(self, selection, purpose, actor_of(None, actor), dry_run)
        if "_shard" in vars(self):  # Its copies of the vectors go at once.
            self._shard.follow()
        return result

    def configure(
        self,
        *,
        cameras: Path | str | None = None,
        yes: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        **settings: Any,
    ) -> Erasure | None:
        """Change settings, also while the service runs.

        Args:
            cameras: A new camera map.
            yes: Whether a shorter retention period may erase records.
            dry_run: Whether only to say what it would erase.
            actor: Who changes them, for the audit log.
            settings: Any of `retention_days`, `log_results`, `shards`, `index` and `video_url`.

        Returns:
            What a shorter retention period erases.

        Raises:
            InputError: A setting is fixed for life, or records would go without `yes`.
        """
        if cameras:
            settings["camera_map"] = read_camera_map(Path(cameras).expanduser())
        return changes.configure(
            self, settings, yes=yes, dry_run=dry_run, actor=actor_of(None, actor)
        )

    def upgrade(
        self, model_folder: Path | str, *, dim: int | None = None, actor: str | None = None
    ) -> None:
        """Give new records another model. Older ones keep theirs, and searches cover both.

        Args:
            model_folder: The new model, which is copied into the gallery.
            dim: The size of its stored vectors. By default, the best for the gallery's ε.
            actor: Who upgrades, for the audit log.
        """
        from cityguard_ray.ingest.provision import upgrade_gallery

        upgrade_gallery(self, model_folder, dim, actor_of(None, actor))

    def seal(self, *, rotate: bool = False, actor: str | None = None) -> bool:
        """Encrypt what is stored, and return False if it was so already.

        Args:
            rotate: Whether to encrypt it anew, under a new secret.
            actor: Who seals, for the audit log.
        """
        return sealing.seal(self, rotate, actor_of(None, actor))

    def verify(self, head: str | None = None) -> str:
        """Check the settings, the journal, the records, the models and the audit log.

        Args:
            head: What an earlier call returned. The log must still hold that entry.

        Returns:
            The hash of the log's last entry, to keep elsewhere.

        Raises:
            CityGuardError: Something was changed or lost. The message says what.
        """
        return integrity.verify(self, head).head

    def back_up(self, out: Path | str) -> dict[str, Any]:
        """Copy the gallery as it is at one moment, also while it is in use.

        Args:
            out: A new folder, for `restore` to read.

        Returns:
            When the backup was `made`, and any `warnings`.
        """
        return backup.back_up(self, Path(out).expanduser())

    def count(self) -> int:
        """Return the exact number of records, which is not private."""
        changes.clean_up(self)
        return count_unexpired(self)

    def flows(
        self,
        since: Time,
        until: Time,
        epsilon: float,
        *,
        pairs: Iterable[tuple[str, str]] = (),
        threshold: float | None = None,
        max_seconds: float | None = None,
        recount: bool = False,
        purpose: str = "",
        actor: str | None = None,
    ) -> FlowReply:
        """Count privately how many people went from camera to camera.

        Args:
            since: The start of the period.
            until: Its end, which is left out.
            epsilon: What the counts cost the period's flow budget.
            pairs: The cameras, from and to. By default, neighbours and routes that the model knows.
            threshold: The least cosine of a crossing.
            max_seconds: The longest crossing.
            recount: Whether to count and pay again where this question has been answered.
            purpose: Why, for the audit log.
            actor: Who asks, for the audit log.

        Raises:
            BudgetError: Some moment of the period has too little ε left.
        """
        window = window_of(since, until)
        query = _flow_query(window, epsilon, pairs, threshold, max_seconds, recount)
        return private_flows(self, query, None, purpose, actor)

    def flow_series(
        self,
        since: Time,
        until: Time,
        epsilon: float,
        every: str,
        *,
        zone: str = "UTC",
        pairs: Iterable[tuple[str, str]] = (),
        threshold: float | None = None,
        max_seconds: float | None = None,
        recount: bool = False,
        purpose: str = "",
        actor: str | None = None,
    ) -> FlowSeries:
        """Count each hour or day, for the ε of one table. The other arguments are as for `flows`.

        Args:
            every: The length of each period, such as "1h" or "1d".
            zone: The IANA zone of the days, and of times that have none.
        """
        window = window_of(since, until, zone)
        query = _flow_query(window, epsilon, pairs, threshold, max_seconds, recount)
        return flow_series(self, query, every, zone, None, purpose, actor)

    def released_flows(
        self, since: Time | None = None, until: Time | None = None, *, actor: str | None = None
    ) -> FlowSeries:
        """List the counts that were released for periods from `since` and before `until`."""
        return released_flows(self, window_of(since, until), actor=actor)

    @cached_property
    def encoder(self) -> "Encoder":
        """Open the model that new records take, as `add_data` needs it."""
        from cityguard_ray.ingest.provision import open_encoder

        return open_encoder(self)

    def close(self) -> None:
        """Close the store, and drop the vectors that searches have read."""
        vars(self).pop("_shard", None)
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _pipeline(self) -> "Pipeline":
        from cityguard_ray.library.pipeline import Pipeline

        return Pipeline(self, self.encoder, lambda *asked: [self._shard.answer(*asked)])

    @cached_property
    def _shard(self) -> Shard:
        """Read every record, at the first search."""
        return Shard(self, 0, 1)

    def _searchable(self) -> "Pipeline":
        changes.clean_up(self)
        return self._pipeline

    def _take_settings(self) -> None:
        before = self.config.fingerprint
        super()._take_settings()
        if self.config.fingerprint != before:
            vars(self).pop("encoder", None)


def create_gallery(
    path: Path | str,
    model_folder: Path | str,
    policy: Policy,
    *,
    dim: int | None = None,
    store_url: str | None = None,
    cameras: Path | str | None = None,
    sealed: bool = True,
) -> Gallery:
    """Make an empty gallery for one model and one privacy policy.

    Args:
        path: A new folder, or a URI together with a PostgreSQL store.
        model_folder: The model, which is copied into the gallery.
        policy: The noise, the budgets and the retention period.
        dim: The size of the stored vectors. By default, the best for the policy's ε.
        store_url: A database, in place of SQLite in the folder.
        cameras: A camera map, in place of the model's.
        sealed: Whether to encrypt the records.

    Returns:
        The open gallery. Keep its `recovery_key`, which no later object has.

    Raises:
        InputError: The model or the policy cannot be used, or `path` is taken.
    """
    from cityguard_ray.ingest.provision import first_config
    from cityguard_ray.model.folder import find_model, load_model

    store_url = store_url and absolute_store_url(store_url)
    free_home(path, store_url)
    config = first_config(load_model(model_folder), policy, dim, store_url, cameras)
    return Gallery.create(path, config, find_model(model_folder), sealed=sealed)


def _flow_query(
    window: Window,
    epsilon: float,
    pairs: Iterable[tuple[str, str]],
    threshold: float | None,
    max_seconds: float | None,
    recount: bool,
) -> FlowQuery:
    routes = tuple((start, end) for start, end in pairs)
    return FlowQuery(
        window.since, window.until, float(epsilon), routes, threshold, max_seconds, recount
    )


def _sighting(
    images: ImageInputs, camera: str | None = None, time: Time | None = None, box: Box | None = None
) -> Sighting:
    frames = list(map(encoded, each_image(images)))
    boxes = [] if box is None else for_each([tuple(map(float, box))], len(frames), "box")
    return Sighting(frames, camera, optional_moment(time, "time"), cast(list[Box], boxes))


def _all(names: Names) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
