"""Keep a gallery's models ready for use.

One is loaded when a request first needs it.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.inference.cameras import nearest_cameras
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.privacy.impostors import noise_cosines
from cityguard_ray.scoring.tables import ScoreTables


class NotReadyError(CityGuardError):
    pass


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """Its tables come from the model's card and the gallery's policy, never from the records."""

    stored: GalleryModel
    encoder: Encoder
    tables: ScoreTables | None  # None: it has no threshold.
    fidelity: float  # The mean cosine between a clean vector and its record.

    def encode(self, tracks: Sequence[tuple[np.ndarray, str]]) -> np.ndarray:
        """Return the clean vector of each (frames, camera), from one pass through the network.

        Where the camera is empty, the one that the frames look most like stands in for it.
        """
        encoder, (frames, given) = self.encoder, zip(*tracks, strict=True)
        lengths = [len(track) for track in frames]
        each_frame = [camera for camera, n in zip(given, lengths, strict=True) for _ in range(n)]
        features = encoder.features(np.concatenate(frames), each_frame)
        pooled = np.stack([encoder.pool(t) for t in np.split(features, np.cumsum(lengths)[:-1])])
        inferred = nearest_cameras(encoder.network, pooled)
        cameras = [camera or guess for camera, guess in zip(given, inferred, strict=True)]
        return encoder.model.project(encoder.finish(pooled, cameras), self.stored.dim)


class Models:
    def __init__(self, gallery: StoredGallery, encoder: Encoder) -> None:
        self._gallery, self._given, self._lock = gallery, encoder, threading.Lock()
        self._loaded: dict[int, LoadedModel] = {}
        self._camera_map = gallery.config.camera_map
        self.ready(gallery.config.models)

    def ready(self, wanted: Sequence[GalleryModel]) -> list[LoadedModel]:
        with self._lock:
            config, known = self._gallery.config, self._loaded
            found = [known.get(model.number) or self._load(model) for model in wanted]
            known |= {model.stored.number: model for model in found}
            self._loaded = {m.number: known[m.number] for m in config.models if m.number in known}
            if config.camera_map is not self._camera_map:
                self._camera_map = config.camera_map
                for model in self._loaded.values():
                    model.encoder.adopt_map(config.camera_map)
            return found

    def _load(self, stored: GalleryModel) -> LoadedModel:
        gallery, encoder = self._gallery, self._given
        if encoder.model.fingerprint != stored.fingerprint:
            try:
                model = load_model(gallery.home.model(stored.folder))
            except InputError as error:
                raise NotReadyError(f"One of the gallery's models is unusable. {error}") from None
            if model.fingerprint != stored.fingerprint:
                raise NotReadyError(f"{model.folder} was replaced. Put it back from a backup.")
            encoder = Encoder(model, encoder.device)
            encoder.adopt_map(gallery.config.camera_map)
        policy, dim = gallery.policy, stored.dim
        noise, tables = policy.record_mechanism(dim), None
        if stored.record_scores:
            tables = ScoreTables.of(encoder.model.card, dim, noise, policy.query_mechanism(dim))
        return LoadedModel(stored, encoder, tables, max(float(noise_cosines(noise).mean()), 0.01))
