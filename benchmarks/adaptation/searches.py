"""Searches with one picture at ε = 50, for people who are present and for people who are not."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.adaptation.accuracy import Experiment
from benchmarks.study import print_table
from cityguard_ray.data.embeddings import Embeddings, unit
from cityguard_ray.data.imaging.pixels import decode_batches
from cityguard_ray.evaluation.open_set import EPSILON, OpenSet, summarised
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.privacy.mechanisms import PrivUnit
from cityguard_ray.scoring.tables import ScoreTables, best_dim

DRAWS = 3
SIZES = (10_000, 100_000, 1_000_000)
_COLUMNS = {
    "first": "rank1",
    "matched at a true 5%": "matched",
    "matched as stated": "matched_as_stated",
    "false alarms": "false_alarms_as_stated",
    "on the shortlist": "shortlist_coverage",
    "too long": "shortlist_too_long",
}


def by_day(sites: Sequence[Experiment]) -> None:
    def measure(site: Experiment) -> dict[str, Any]:
        searches = OpenSet.of(site.embeddings("default"))
        return asdict(searches.scores(load_model(site.model("default")), draws=DRAWS))

    _print((s.data.name, s.study.result(f"{s.data.name} open", partial(measure, s))) for s in sites)


def at_night(sites: Sequence[Experiment]) -> None:
    """The queries are grey, as are half of the tracks, and the model has seen none that is."""

    def measure(site: Experiment) -> dict[str, Any]:
        colour, grey = OpenSet.of(site.embeddings("default")), OpenSet.of(_in_grey(site))
        night = np.random.default_rng(0).random((len(grey.records.vectors), 1)) < 0.5
        vectors = np.where(night, grey.records.vectors, colour.records.vectors)
        searches = replace(grey, records=replace(grey.records, vectors=vectors))
        return asdict(searches.scores(load_model(site.model("default")), draws=DRAWS))

    _print((s.data.name, s.study.result(f"{s.data.name} grey", partial(measure, s))) for s in sites)


def among_impostors(site: Experiment) -> None:
    """Impostors are drawn from a Gaussian with the mean and covariance of the test tracks.

    Give a set with far more tracks than dimensions, or they all lie in the span of its few people.
    """

    def measure(size: int) -> dict[str, Any]:
        model, rng = load_model(site.model("default")), np.random.default_rng(0)
        searches = OpenSet.of(site.embeddings("default"), 300)
        noise = PrivUnit(EPSILON, dim := best_dim(model, EPSILON, partial(PrivUnit, EPSILON)))
        queries, real = (
            model.project(e.vectors, dim) for e in (searches.queries, searches.records)
        )
        drawn = rng.multivariate_normal(real.mean(axis=0), np.cov(real.T), max(0, size - len(real)))
        stored = noise.release(np.vstack([real, unit(drawn)]), rng).astype(np.float32)
        outcomes = searches.search(queries, stored, ScoreTables.of(model.card, dim, noise))
        return summarised(outcomes, True) | {"records": len(stored), "dim": dim, "curve": None}

    name = site.data.name
    _print((name, site.study.result(f"{name} among {n}", partial(measure, n))) for n in SIZES)


def _in_grey(site: Experiment) -> Embeddings:
    encoder, vectors = Encoder(site.model("default")), []
    for rows, crops in decode_batches(site.test, encoder.size, {}, 128):
        grey = [Image.fromarray(crop).convert("L").convert("RGB") for crop in crops]
        vectors.append(encoder.encode(grey, site.test.text("camera")[rows].tolist()))
    return Embeddings(site.test, np.concatenate(vectors))


def _print(results: Any) -> None:
    rows = (
        [name, f"{found['records']:,}", found["dim"]]
        + [f"{100 * found[field]:.1f}" for field in _COLUMNS.values()]
        + [f"{found['shortlist_median']:g}"]
        for name, found in results
    )
    print_table(["", "records", "size", *_COLUMNS, "median length"], rows)
