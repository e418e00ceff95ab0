"""Make a gallery for a model, and find the model of a gallery."""

from pathlib import Path

from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.config import GalleryConfig, GalleryModel, Policy
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.upkeep import models
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model, find_model, load_model
from cityguard_ray.privacy.scores import ScoreCalibration
from cityguard_ray.scoring.tables import best_dim

_FEWEST_PAIRS = 1000  # Of impostors' tracks, to set a threshold that one in a hundred passes.


def first_config(
    model: Model, policy: Policy, dim: int | None, store_url: str | None, cameras: Path | str | None
) -> GalleryConfig:
    """Return the settings of a new gallery for this model."""
    first = _fitted(model, policy, dim)
    camera_map = read_camera_map(Path(cameras).expanduser()) if cameras else model.card.camera_map
    config = GalleryConfig(
        policy=policy, fingerprint="", dim=first.dim, store_url=store_url, camera_map=camera_map
    )
    return config.with_models(first)


def upgrade_gallery(
    gallery: StoredGallery,
    model_folder: Path | str,
    dim: int | None = None,
    actor: str = audit.OPERATOR,
) -> None:
    fitted = _fitted(load_model(model_folder), gallery.policy, dim)
    models.upgrade(gallery, fitted, find_model(model_folder), actor)


def open_encoder(gallery: StoredGallery) -> Encoder:
    """Load the model that new records take.

    Args:
        gallery: An open gallery.

    Returns:
        The model's encoder, which knows the gallery's camera map.
    """
    gallery.store.refresh()
    model = load_model(gallery.home.model(gallery.config.models[0].folder))
    require_own_model(gallery, model)
    encoder = Encoder(model)
    encoder.adopt_map(gallery.config.camera_map)
    return encoder


def require_own_model(gallery: StoredGallery, model: Model) -> None:
    gallery.store.refresh()
    if model.fingerprint != (own := gallery.config.models[0]).fingerprint:
        raise InputError(
            f"{model.folder or 'This'} is not the model of {gallery.path}, so their vectors cannot "
            f"be compared. Use {gallery.home.place_of(own.folder)}, or change the gallery's "
            "model with `cityguard gallery upgrade`."
        )


def _fitted(model: Model, policy: Policy, dim: int | None) -> GalleryModel:
    if dim is not None and dim not in model.dims:
        raise InputError(f"The model has no dimension {dim}. Choose one of {model.dims}.")
    dim = dim or best_dim(model, policy.epsilon, policy.record_mechanism, policy.query_mechanism)
    return GalleryModel(
        number=0,
        fingerprint=str(model.fingerprint),
        dim=dim,
        record_scores=_record_scores(model, policy, dim),
    )


def _record_scores(model: Model, policy: Policy, dim: int) -> ScoreCalibration | None:
    histogram = model.card.scores.get(dim)
    if not (histogram and any(histogram.same) and any(histogram.different)):
        return None
    noises, tracks = [policy.record_mechanism(dim)] * 2, histogram.tracks
    if tracks and sum(tracks.different) >= _FEWEST_PAIRS:
        return ScoreCalibration.fit(tracks.different, noises, tracks.same)
    return ScoreCalibration.fit(histogram.different, noises)  # Single images understate the recall.
