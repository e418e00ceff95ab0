"""Go from pairs of tracks to one number for each person."""

import numpy as np

from cityguard_ray.adaptation.pairs.pairing import Pairs
from cityguard_ray.adaptation.tracks import Tracks

MAX_TRACKS_PER_PERSON = 256
# As shares of the joining pair's cosine, so that no chain of look-alikes becomes one person:
_MIN_COHESION = 0.6  # the mean cosine between two groups,
_MIN_RETURN = 0.95  # and each cosine between their tracks in one camera.


def number_people(
    tracks: Tracks, vectors: np.ndarray, *pairs: Pairs, lone_crops: bool = False
) -> np.ndarray:
    """Join pairs in their order, but never two tracks that could overlap in one camera.

    Without a time any two tracks of one camera could, unless they are `lone_crops`.
    Numbers count from 0, in the order of each person's first track.
    """
    people = np.arange(len(tracks))
    members: dict[int, list[int]] = {}
    untimed = np.isnan(tracks.spans[0]) & (not lone_crops)
    for first, second in (
        ends for part in pairs for ends in zip(part.first, part.second, strict=True)
    ):
        kept, joined = sorted((people[first], people[second]))
        one, other = members.get(kept, [kept]), members.get(joined, [joined])
        if kept == joined or len(one) + len(other) > MAX_TRACKS_PER_PERSON:
            continue
        rows, columns = np.array(one)[:, None], np.array(other)
        same_camera = tracks.cameras[rows] == tracks.cameras[columns]
        if (tracks.overlap(rows, columns) | same_camera & (untimed[rows] | untimed[columns])).any():
            continue
        cosines = vectors[one] @ vectors[other].T / (vectors[first] @ vectors[second])
        returns = cosines[same_camera & (not lone_crops)]
        if cosines.mean() >= _MIN_COHESION and (returns >= _MIN_RETURN).all():
            members[kept], people[other] = one + other, kept
            members.pop(joined, None)
    return np.unique(people, return_inverse=True)[1]
