"""Trace accuracy against ε, with noised records and clean queries, as in a gallery."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.metrics import Judge, QueryScores, cosine_rows, score_queries
from cityguard_ray.evaluation.open_set import OpenSet
from cityguard_ray.evaluation.retrieval import require_matches, trial_sets
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.privacy.accounting import rank1_ceiling
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.privacy.linkage import audit_linkage
from cityguard_ray.privacy.mechanisms import MechanismName, make_mechanism
from cityguard_ray.progress import OnProgress, Progress, silent

MECHANISMS: tuple[MechanismName, ...] = ("privunit", "gaussian")
EPSILONS = (2, 5, 10, 20, 50, 100, 200, 500, 1000)
KEPT_SHARE = 0.9
SEARCHES = 400  # For each point of a curve.


class Simulator:
    """With `searches`, it also measures the share that is matched, which takes far longer."""

    def __init__(
        self, model: Model, embeddings: Embeddings, draws: int = 3, searches: OpenSet | None = None
    ) -> None:
        self.model, self.draws, self.searches = model, draws, searches
        _, self.query, self.gallery = next(trial_sets(embeddings))
        self.judge = Judge(self.query.manifest, self.gallery.manifest)

    def scores(self, mechanism: MechanismName, epsilon: float | None, dim: int) -> QueryScores:
        """Every ε meets the same random numbers, so that curves are smooth."""
        noise = make_mechanism(mechanism, epsilon, dim)
        queries, clean = (self.model.project(e.vectors, dim) for e in (self.query, self.gallery))

        def draws() -> Iterator[QueryScores]:
            for draw in range(1 if mechanism == "none" else self.draws):
                stored = noise.release(clean, np.random.default_rng(draw))
                yield score_queries(cosine_rows(queries, stored), self.judge)

        return QueryScores.joined(list(draws()))

    def means(self, mechanism: MechanismName, epsilon: float | None, dim: int) -> dict[str, float]:
        means = require_matches(self.scores(mechanism, epsilon, dim)).means()
        if self.searches:
            means["matched"] = self.searches.scores(self.model, mechanism, epsilon, dim).matched
        return means

    def meets(
        self, mechanism: MechanismName, epsilon: float, dim: int, wanted: Mapping[str, float]
    ) -> bool:
        return _meets(self.means(mechanism, epsilon, dim), wanted)


def checked_grid(epsilons: Sequence[float] | None) -> list[float]:
    for epsilon in epsilons or ():
        require_epsilon(epsilon)
    return sorted(set(epsilons or EPSILONS))


def measure(
    model: Model,
    embeddings: Embeddings,
    epsilons: Sequence[float] = EPSILONS,
    wanted: Mapping[str, float] | None = None,
    draws: int = 3,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Return the table, and the smallest ε that gives `wanted`: by default 90% of Rank-1."""
    searches = OpenSet.of(embeddings, SEARCHES) if "matched" in (wanted or ()) else None
    if searches is not None and not searches:
        raise InputError("Nobody has two tracks, so nobody can be matched. Ask for a Rank-1.")
    simulator = Simulator(model, embeddings, draws, searches)
    clean = simulator.means("none", None, model.network.dim)
    wanted = wanted or {"rank1": KEPT_SHARE * clean["rank1"]}
    points: list[dict[str, Any]] = []
    settings = list(product(MECHANISMS, epsilons, model.dims))
    for mechanism, epsilon, dim in settings:
        means = simulator.means(mechanism, epsilon, dim)
        points.append({"mechanism": mechanism, "epsilon": epsilon, "dim": dim} | means)
        on_progress(Progress("Simulating noise", len(points), len(settings)))
    smallest = {
        m: _smallest(simulator, [p for p in points if p["mechanism"] == m], wanted)
        for m in MECHANISMS
    }
    people = len(simulator.gallery.manifest.distinct("identity"))
    return {
        "clean": clean,
        "points": points,
        "epsilons": list(epsilons),
        "ceiling": [rank1_ceiling(epsilon, people) for epsilon in epsilons],
        "people": people,
        "wanted": dict(wanted),
        "smallest": smallest,
        "recommended": min(
            filter(None, smallest.values()), key=lambda s: s["epsilon"], default=None
        ),
    }


def audit_release(
    encoder: Encoder,
    manifest: Manifest,
    mechanism: MechanismName,
    epsilon: float,
    delta: float,
    dim: int | None = None,
) -> dict[str, Any]:
    """Run the linkage attack on the two least alike of a sample of the data's own vectors."""
    dim = dim or encoder.model.dims[0]
    noise = make_mechanism(mechanism, epsilon, dim, delta)
    sample = manifest.take(np.arange(0, len(manifest), -(-len(manifest) // 256)))
    vectors = encoder.model.project(encoder.embed(replace(sample, skipped=())).vectors, dim)
    if len(vectors) < 2:
        raise InputError("The linkage attack needs two images. Give more data.")
    pair = vectors[list(divmod(int((vectors @ vectors.T).argmin()), len(vectors)))]
    found = audit_linkage(noise, pair, epsilon, delta if mechanism == "gaussian" else 0.0)
    return asdict(found) | {"mechanism": mechanism, "epsilon": epsilon, "dim": dim}


def _meets(means: Mapping[str, Any], wanted: Mapping[str, float]) -> bool:
    return all(means[name] >= value for name, value in wanted.items())


def _smallest(
    simulator: Simulator, points: list[dict[str, Any]], wanted: Mapping[str, float]
) -> dict[str, Any] | None:
    """From the first grid value that is enough, bisect down to within 3%."""
    if not (enough := [point for point in points if _meets(point, wanted)]):
        return None
    first = enough[0]
    mechanism, high = first["mechanism"], first["epsilon"]
    dims = [point["dim"] for point in enough if point["epsilon"] == high]
    low = max((point["epsilon"] for point in points if point["epsilon"] < high), default=high)
    while high > 1.03 * low:
        middle = float(f"{(low * high) ** 0.5:.3g}")
        if passing := [dim for dim in dims if simulator.meets(mechanism, middle, dim, wanted)]:
            high, dims = middle, passing
        else:
            low = middle
    return {"mechanism": mechanism, "epsilon": high, "dim": dims[0]}
