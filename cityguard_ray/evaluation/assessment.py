"""Gather everything that `evaluate` can say about a model on a data set."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.readers.published import PUBLIC_LAYOUTS
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import retrieval
from cityguard_ray.evaluation.diagnostics import compactness, cost
from cityguard_ray.evaluation.disparities import disparities
from cityguard_ray.evaluation.intervals import IdentityTotals
from cityguard_ray.evaluation.open_set import EPSILON, OpenSet
from cityguard_ray.evaluation.robustness import require_conditions, under_conditions
from cityguard_ray.files import read_json
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.privacy.mechanisms import MechanismName, NoNoise
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.runtime.storage import Place, locate
from cityguard_ray.scoring.tables import ScoreTables

FORMAT_VERSION = 1
_DRAWS = 2


@dataclass(frozen=True)
class Noise:
    """These settings say how a simulated gallery stores its records.

    By default `dim` is what a real one takes.
    """

    mechanism: MechanismName = "privunit"
    epsilon: float | None = EPSILON
    dim: int | None = None

    @classmethod
    def checked(
        cls, open_set: bool, mechanism: MechanismName | None, epsilon: float | None, dim: int | None
    ) -> Self | None:
        """Return None unless an open set is asked for."""
        if not open_set:
            if (mechanism, epsilon, dim) != (None, None, None):
                raise InputError("An ε, a mechanism or a dimension needs `open_set=True`. Add it.")
            return None
        if mechanism == "none":
            if epsilon is not None:
                raise InputError("The mechanism 'none' adds no noise, so leave out the ε.")
            return cls(mechanism, None, dim)
        if mechanism not in (None, *get_args(MechanismName)):
            raise InputError(f"Unknown mechanism {mechanism!r}. Use privunit, gaussian or none.")
        require_epsilon(epsilon := EPSILON if epsilon is None else epsilon)
        return cls(mechanism or "privunit", epsilon, dim)


@dataclass(frozen=True)
class Options:
    tracks: bool = False
    rerank: bool = False
    transit: bool = True
    zero_shot: bool = False
    group_by: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    max_attacked: int = 1000
    open_set: Noise | None = None


def load_test_data(
    data: Place, card: ModelCard, cameras: Place | None = None, levels: str | None = None
) -> Manifest:
    """Of a set with ten splits, keep only the one whose test people the model has not seen."""
    manifest = load_data(data := locate(data, data=True), cameras, levels=levels)
    folds = [each.fold for each in card.sources if each.layout == manifest.layout]
    folds += [each.fold for each in card.adaptations if each.layout == manifest.layout]
    if folds and any(trial.fold for trial in manifest.protocol.trials):
        manifest = load_data(data, cameras, folds[0])
        trials = tuple(trial for trial in manifest.protocol.trials if trial.fold == folds[0])
        manifest = replace(manifest, protocol=replace(manifest.protocol, trials=trials))
    return retrieval.scored_rows(manifest)


def read_totals(path: Path) -> IdentityTotals:
    """Read the totals from a file that `evaluate --out` wrote."""
    try:
        document = read_json(path)
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade CityGuard.")
        return IdentityTotals(**document["by_identity"])
    except (KeyError, TypeError):
        raise InputError(f"{path} is not an evaluation. Write one with `evaluate --out`.") from None


def is_foreign(manifest: Manifest, card: ModelCard) -> bool:
    """Public sets all number their cameras from 1, so a shared name is not a shared camera."""
    if card.adaptations:
        layouts = {manifest.layout, card.adaptations[-1].layout}
        return len(layouts & PUBLIC_LAYOUTS) > 1
    return manifest.layout in PUBLIC_LAYOUTS - {source.layout for source in card.sources}


def assess_model(
    encoder: Encoder, manifest: Manifest, options: Options, on_progress: OnProgress = silent
) -> tuple[dict[str, Any], Embeddings]:
    card = encoder.model.card
    require_conditions(list(options.conditions), encoder.model)
    for column in options.group_by:
        manifest.text(column)
    if options.open_set and options.open_set.dim:
        encoder.model.project(np.empty((0, encoder.network.dim)), options.open_set.dim)
    zero_shot = options.zero_shot or is_foreign(manifest, card)
    tracks = options.tracks or manifest.protocol.by_track
    if tracks and options.conditions:
        raise InputError("Attacks and corruptions are scored on single images, not on tracks.")
    embeddings = encoder.embed(
        manifest, tracks=tracks, zero_shot=zero_shot, on_progress=on_progress
    )
    summary = assess_embeddings(embeddings, replace(options, zero_shot=zero_shot), encoder.model)
    summary |= cost(encoder) | {
        "zero_shot": zero_shot,
        "tracks": tracks,
        "runtime": encoder.runtime,
    }
    if options.conditions:
        scores = under_conditions(
            encoder,
            embeddings,
            list(options.conditions),
            max_queries=options.max_attacked,
            zero_shot=zero_shot,
            on_progress=on_progress,
        )
        summary["conditions"] = {
            name: result.means() | {"intervals": IdentityTotals.of(result).intervals()}
            for name, result in scores.items()
        }
    return summary, embeddings


def assess_embeddings(
    embeddings: Embeddings, options: Options, model: Model | None = None
) -> dict[str, Any]:
    similarity: retrieval.Similarity = retrieval.reranked if options.rerank else retrieval.cosine
    evaluation = retrieval.evaluate(embeddings, similarity)
    appearance = None
    timed = embeddings.manifest.table["time"].null_count < len(embeddings.manifest)
    transit, dim = timed and options.transit and not options.zero_shot, embeddings.vectors.shape[1]
    tables = model and transit and ScoreTables.of(model.card, dim, NoNoise(dim))
    if model and tables and model.card.transit:
        appearance = evaluation.summary()
        similarity = retrieval.as_served(similarity, tables, model.card.transit)
        evaluation = retrieval.evaluate(embeddings, similarity)
    searches = assess_searches(embeddings, options, model)
    if options.open_set and not searches:
        raise InputError(
            "Nobody has two tracks to search between. Give labelled people who are seen twice."
        )
    return evaluation.summary() | {
        **searches,
        "rerank": options.rerank,
        "transit": appearance is not None,
        "appearance_only": appearance,
        "compactness": compactness(embeddings),
        "disparities": {column: disparities(embeddings, column) for column in options.group_by},
        "skipped": [asdict(entry) for entry in embeddings.manifest.skipped],
        "cmc": evaluation.scores.cmc(),
    }


def assess_searches(
    embeddings: Embeddings, options: Options, model: Model | None
) -> dict[str, Any]:
    """Return the summary's `open_set`, if it is asked for and somebody has two tracks."""
    if not (options.open_set and (searches := OpenSet.of(embeddings))):
        return {}
    transit = options.transit and not options.zero_shot
    scores = searches.scores(model, **asdict(options.open_set), draws=_DRAWS, transit=transit)
    return {"open_set": asdict(scores)}
