"""A site as raw features, where every camera adds its own bias and the truth is known."""

from pathlib import Path

import numpy as np

from cityguard_ray.adaptation.tracks import MAX_KEPT_FRAMES, Tracks
from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.manifest import Manifest

CROSSING = 60.0


def simulated_site(
    people, cameras=3, visits=3, *, dim=64, noise=0.6, bias=1.0, pose=0.0, lonely=0.0, timed=False
):
    """Tracks of two frames, and each one's person.

    People walk along a ring of cameras. A `lonely` share passes one only. `pose` moves each frame
    within a few directions that are the same for everybody.
    """
    rng = np.random.default_rng(0)

    def directions(count, size=dim):
        return rng.standard_normal((count, size), np.float32) / np.float32(size**0.5)

    lengths = np.where(np.arange(people) < lonely * people, 1, visits)
    who = np.repeat(np.arange(people), lengths)
    leg = np.arange(len(who)) - np.repeat(lengths.cumsum() - lengths, lengths)
    where = (rng.integers(cameras, size=people)[who] + leg) % cameras
    when = rng.uniform(0, 30 * people, people)[who] + leg * rng.normal(CROSSING, 3, len(who))
    looks, casts, poses = directions(people), bias * directions(cameras), pose * directions(4)
    means, frames = np.empty((len(who), dim), np.float32), []
    for rows in np.array_split(np.arange(len(who)), len(who) // 5000 + 1):
        track = looks[who[rows]] + casts[where[rows]] + noise * directions(len(rows))
        track += directions(len(rows), 4) @ poses
        both = [
            unit(track + (directions(len(rows), 4) @ poses + noise * directions(len(rows))) / 2)
            for _ in range(2)
        ]
        means[rows] = sum(both) / 2
        frames.append(
            np.stack(both, axis=1).reshape(-1, dim)[: max(0, MAX_KEPT_FRAMES - 2 * rows[0])].copy()
        )
    records = [
        {"path": f"{n}.jpg", "track": str(n), "camera": f"c{where[n]:02d}"}
        | ({"time": when[n] + lag} if timed else {})
        for n in range(len(who))
        for lag in (0, 5)
    ]
    manifest, kept = (
        Manifest.from_records(records, Path("site"), "manifest"),
        np.concatenate(frames),
    )
    names = tuple(manifest.distinct("camera"))
    return Tracks(manifest, names, means, kept, np.arange(len(kept)) // 2), who
