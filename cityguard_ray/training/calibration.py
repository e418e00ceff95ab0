"""The paper's last phase: from a trained network to a model that can be deployed."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field

from cityguard_ray.data.embeddings import Embeddings, unit
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.splits import shuffled
from cityguard_ray.evaluation.metrics import cosine_rows, pair_histograms, score_queries
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.model.folder import Model
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.settings import Settings
from cityguard_ray.training import distributed
from cityguard_ray.training.release_head import fit_release_head

SCORE_BINS = 400
NO_SCORES = (
    "Warning: no held-out person was seen twice, in two cameras if there are several, so the model "
    "has no threshold. Raise `validation`, or fit one with `cityguard adapt`."
)
_MIN_SCORED_PEOPLE = 8
_CENTRE_PRIOR = 20  # People's worth of the overall mean in each camera's.


class CalibrationConfig(Settings):
    images: int = Field(20_000, ge=16, description="About this many training images are used")
    per_camera: bool = Field(False, description="Remove each camera's mean embedding")
    release_dims: tuple[int, ...] = (8, 16, 32, 48, 64, 96, 128)
    release_steps: int = Field(150, ge=0, description="With noise in the loop; 0 leaves plain PCA")


def raw_features(
    encoder: Encoder, manifest: Manifest, on_progress: OnProgress = silent
) -> tuple[Manifest, np.ndarray]:
    """Embed a share on each worker, and give every worker the whole."""
    share = np.array_split(np.arange(len(manifest)), distributed.workers())[distributed.rank()]
    readable, features = encoder.raw(manifest.take(share), on_progress=on_progress)
    if len(readable) < len(share):
        lost = readable.skipped[-1]
        raise OSError(f"{lost.path} was readable when the run began, but now {lost.reason}")
    return manifest, np.concatenate(distributed.gather_objects(features))


def validate(embeddings: Embeddings) -> dict[str, float]:
    """Empty when no held-out person has a true match."""
    if not len(embeddings.manifest):
        return {}
    query, judge = leave_one_out(embeddings)
    scores = score_queries(cosine_rows(query.vectors, embeddings.vectors), judge)
    return scores.means() if len(scores.ap) else {}


def calibrate(
    encoder: Encoder,
    train: Manifest,
    held_out: Manifest,
    config: CalibrationConfig,
    on_progress: OnProgress = silent,
    trained: bool = True,
) -> Model:
    """Fit centring, release heads and transit times on `train`, and score on `held_out`.

    If the network was not `trained` on them, the people of `train` can be scored as well.
    """
    people = shuffled(train.distinct("identity"), "calibration")
    chosen = people[: max(2, len(people) * config.images // len(train))]
    sample = train.take(np.isin(train.text("identity"), chosen))
    _, features = raw_features(encoder, sample, on_progress)
    centres = _centres(unit(features), sample, encoder.network.cameras, config.per_camera)
    encoder.network.centres.copy_(torch.from_numpy(centres))

    embedded = encoder.from_raw(sample, features, tracks=False)
    labels, cameras = sample.codes("identity"), sample.codes("camera")
    heads = {
        dim: fit_release_head(embedded.vectors, labels, cameras, dim, config.release_steps)
        for dim in config.release_dims
        if 2 <= dim < encoder.network.dim
    }
    model = replace(encoder.model, heads=heads)
    scores = _of_images_and_tracks(encoder, model, *raw_features(encoder, held_out))
    if not (scores or trained) and len(chosen) >= _MIN_SCORED_PEOPLE:
        scores = _of_images_and_tracks(encoder, model, sample, features)
    if not scores:
        on_progress(Progress(NO_SCORES))
    fitted = {"transit": TransitPrior.fit(train), "scores": scores}
    return replace(model, card=model.card.model_copy(update=fitted))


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
        same, different = pair_histograms(
            rows, judge, np.zeros(len(query.vectors), int), SCORE_BINS
        )[0]
        if same.any() and different.any():
            histograms[dim] = ScoreHistogram(same=same.tolist(), different=different.tolist())
    return histograms
