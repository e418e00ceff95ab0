"""Summarise an adaptation, so that an operator can judge it without labels."""

from collections import Counter
from typing import Any

import numpy as np

from cityguard_ray.adaptation.fit import Adapted
from cityguard_ray.adaptation.steps.calibration import camera_bias, score_histograms
from cityguard_ray.adaptation.steps.selection import MIN_TRACKS, Decision
from cityguard_ray.data.manifest import Manifest, Skipped
from cityguard_ray.errors import some_of
from cityguard_ray.model.card import ModelCard, ScoreHistogram
from cityguard_ray.settings import Settings

_FEW_TRACKS = 10
_FEW_PEOPLE = 100


class CameraSummary(Settings):
    """The bias is how much higher an impostor scores in this camera than in the others."""

    camera: str
    tracks: int
    paired: int
    bias_before: float | None
    bias_after: float | None


class CameraPair(Settings):
    first: str
    second: str
    pairs: int


class Summary(Settings):
    tracks: int
    pairs: int
    steps: tuple[Decision, ...]
    cameras: tuple[CameraSummary, ...]
    camera_pairs: tuple[CameraPair, ...]
    scores_before: ScoreHistogram | None
    scores_after: ScoreHistogram | None  # None: the model has no threshold.
    transit: bool
    epochs: list[dict[str, Any]]
    notes: tuple[str, ...]
    skipped: tuple[Skipped, ...]

    def partners_of(self, camera: str) -> list[tuple[str, int]]:
        """Return the other cameras and their pairs with this one, the most first."""
        ends = ((each, {each.first, each.second} - {camera}) for each in self.camera_pairs)
        return Counter(
            {min(other): each.pairs for each, other in ends if len(other) == 1}
        ).most_common()


def summarise(adapted: Adapted, parent: ModelCard) -> Summary:
    site, card, dim = adapted.chosen.site, adapted.model.card, adapted.model.network.dim
    tracks, pairs, names = site.tracks, site.matching.pairs, site.tracks.camera_names
    paired = np.union1d(pairs.first, pairs.second)
    columns = (
        names,
        np.bincount(tracks.cameras, minlength=len(names)).tolist(),
        np.bincount(tracks.cameras[paired], minlength=len(names)).tolist(),
        camera_bias(adapted.start.candidate, adapted.start.site.people),
        camera_bias(adapted.chosen.candidate, site.people),
    )
    cameras = tuple(
        CameraSummary(**dict(zip(CameraSummary.model_fields, row, strict=True)))
        for row in zip(*columns, strict=True)
    )
    ends = np.sort([tracks.cameras[pairs.first], tracks.cameras[pairs.second]], axis=0)
    between = sorted(Counter(zip(*ends.tolist(), strict=True)).items())
    first = adapted.start.site
    before = score_histograms(adapted.start.candidate, first.matching.take(first.sample), ())
    return Summary(
        tracks=len(tracks),
        pairs=len(pairs),
        steps=adapted.chosen.decisions,
        cameras=cameras,
        camera_pairs=tuple(
            CameraPair(first=names[a], second=names[b], pairs=count) for (a, b), count in between
        ),
        scores_before=before.get(dim),
        scores_after=card.scores.get(dim),
        transit=card.transit is not None,
        epochs=adapted.epochs,
        notes=(*_limits(adapted, cameras, parent), *adapted.notes),
        skipped=tracks.manifest.skipped,
    )


def sample_pairs(adapted: Adapted, count: int = 40) -> tuple[Manifest, np.ndarray]:
    """Return pairs from the surest to the least sure, as two rows each, and their chances."""
    tracks, pairs = adapted.chosen.site.tracks, adapted.chosen.site.matching.pairs
    pairs = pairs.take(np.linspace(0, len(pairs) - 1, min(count, len(pairs))).astype(int))
    groups = (
        np.flatnonzero(tracks.row_tracks == end)
        for end in np.ravel([pairs.first, pairs.second], "F")
    )
    return tracks.manifest.take([rows[len(rows) // 2] for rows in groups]), pairs.weight


def _limits(adapted: Adapted, cameras: tuple[CameraSummary, ...], parent: ModelCard) -> list[str]:
    site, card, notes = adapted.chosen.site, adapted.model.card, []
    if len(site.tracks) < MIN_TRACKS:
        notes.append(f"With fewer than {MIN_TRACKS} tracks, the model cannot be improved.")
    if len(cameras) == 1:
        cause = "one camera" if cameras[0].camera else "no `camera` column"
        notes.append(f"The data has {cause}, so nothing was paired and no step could be checked.")
    elif few := [each.camera for each in cameras if each.tracks < _FEW_TRACKS]:
        notes.append(f"Cameras with under {_FEW_TRACKS} tracks are fitted roughly: {some_of(few)}.")
    if not card.scores:
        remedy = "tracks with times, some of which overlap" if len(cameras) == 1 else "more tracks"
        notes.append(
            f"No threshold could be fitted, so searches will give no verdict. Give {remedy}."
        )
    elif (people := len(np.unique(site.people[np.any(site.held_out, axis=0)]))) < _FEW_PEOPLE:
        notes.append(
            f"The threshold rests on about {people} people, so its rates are rough. "
            "A longer period makes them firmer."
        )
    if parent.adaptations and (lost := sorted(set(parent.cameras) - set(card.cameras))):
        notes.append(
            f"The first model knew cameras that this data lacks: {some_of(lost)}. They now count "
            "as unknown. Adapt on all of a site's cameras together."
        )
    return notes
