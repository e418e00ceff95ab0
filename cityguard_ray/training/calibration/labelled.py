"""Calibrate with labels, which is the paper's last phase."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from cityguard_ray.data.embeddings import Embeddings, unit
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.splits import shuffled
from cityguard_ray.evaluation.metrics import cosine_rows, pair_histograms
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.model.folder import Model
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.settings import Settings
from cityguard_ray.training.calibration.heads import trained_heads
from cityguard_ray.training.calibration.linear import principal_heads, whitening_of
from cityguard_ray.training.calibration.result import SCORE_BINS, Calibration, histogram_of
from cityguard_ray.training.validation import raw_features, validate

NO_SCORES = (
    "Warning: no held-out person was seen twice, in two cameras if there are several, so the model "
    "has no threshold. Raise `validation`, or fit one with `cityguard adapt`."
)
_MIN_SCORED_PEOPLE = 8
_CENTRE_PRIOR = 20  # People's worth of the overall mean in each camera's.


class CalibrationConfig(Settings):
    images: int = Field(20_000, ge=16, description="About this many training images are used")
    per_camera: bool = Field(False, description="Remove each camera's mean embedding")
    whitening: float = Field(0.0, ge=0, lt=1, description="Its strength, if held-out people gain")
    release_dims: tuple[int, ...] = (8, 16, 32, 48, 64, 96, 128)
    release_steps: int = Field(100, ge=0, description="With noise in the loop; 0 leaves plain PCA")


def calibrate(
    encoder: Encoder,
    train: Manifest,
    held_out: Manifest,
    config: CalibrationConfig,
    on_progress: OnProgress = silent,
    trained: bool = True,
) -> Model:
    """Fit centring, projection heads and transit times on `train`, and score on `held_out`.

    If the network was not `trained` on them, the people of `train` can be scored as well.
    """
    people = shuffled(train.distinct("identity"), "calibration")
    chosen = people[: max(2, len(people) * config.images // len(train))]
    sample = train.take(np.isin(train.text("identity"), chosen))
    _, features = raw_features(encoder, sample, on_progress)
    centres = _centres(unit(features), sample, encoder.network.cameras, config.per_camera)
    calibration, held = Calibration(centres), raw_features(encoder, held_out)
    labels, cameras = sample.codes("identity"), sample.codes("camera")

    def vectors(of: Calibration, rows: Manifest, raw: np.ndarray) -> Embeddings:
        of.apply(encoder.model)
        return encoder.from_raw(rows, raw, tracks=False)

    if config.whitening and (plain := validate(vectors(calibration, *held))):
        scatter = _within_people(vectors(calibration, sample, features).vectors, labels)
        whitened = replace(calibration, whitening=whitening_of(scatter, config.whitening))
        if validate(vectors(whitened, *held))["mAP"] > plain["mAP"]:
            calibration = whitened
    embedded = vectors(calibration, sample, features).vectors
    heads = principal_heads(embedded.T @ embedded, config.release_dims)
    heads = trained_heads(heads, embedded, labels, cameras, config.release_steps)
    model = (calibration := replace(calibration, heads=heads)).apply(encoder.model)
    scores = _of_images_and_tracks(encoder, model, *held)
    if not (scores or trained) and len(chosen) >= _MIN_SCORED_PEOPLE:
        scores = _of_images_and_tracks(encoder, model, sample, features)
    if not scores:
        on_progress(Progress(NO_SCORES))
    return replace(calibration, scores=scores).apply(model, transit=TransitPrior.fit(train))


def _within_people(vectors: np.ndarray, people: np.ndarray) -> np.ndarray:
    sums = np.zeros((people.max() + 1, vectors.shape[1]))
    np.add.at(sums, people, vectors)
    within = vectors - (sums / np.bincount(people)[:, None])[people]
    return within.T @ within


def _centres(
    directions: np.ndarray, manifest: Manifest, cameras: tuple[str, ...], per_camera: bool
) -> np.ndarray:
    centres = np.tile(directions.mean(axis=0), (len(cameras) + 1, 1))
    names, identities = manifest.text("camera"), manifest.text("identity")
    for row, camera in enumerate(cameras if per_camera else ()):
        if people := len(set(identities[names == camera])):
            offset = directions[names == camera].mean(axis=0) - centres[row]
            centres[row] += offset * people / (people + _CENTRE_PRIOR)
    return centres


def _of_images_and_tracks(
    encoder: Encoder, model: Model, manifest: Manifest, features: np.ndarray
) -> dict[int, ScoreHistogram]:
    images, tracks = (
        score_histograms(model, encoder.from_raw(manifest, features, tracks=pooled))
        for pooled in (False, True)
    )
    return {
        dim: each.model_copy(update={"tracks": tracks.get(dim)}) for dim, each in images.items()
    }


def score_histograms(model: Model, held: Embeddings) -> dict[int, ScoreHistogram]:
    histograms = {}
    for dim in model.dims if len(held.manifest) else ():
        projected = replace(held, vectors=model.project(held.vectors, dim))
        query, judge = leave_one_out(projected)
        rows = cosine_rows(query.vectors, projected.vectors)
        counts = pair_histograms(rows, judge, np.zeros(len(query.vectors), int), SCORE_BINS)[0]
        if counts.any(axis=1).all():
            histograms[dim] = histogram_of(counts)
    return histograms
