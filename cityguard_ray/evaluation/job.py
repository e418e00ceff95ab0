"""Implement `evaluate_model` and `evaluate_embeddings`: what the `evaluate` command computes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from cityguard_ray.data.embeddings import Embeddings, read_embeddings
from cityguard_ray.data.manifest import Manifest, Skipped
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import assessment, intervals, privacy_curve
from cityguard_ray.evaluation.disparities import Disparities
from cityguard_ray.evaluation.intervals import IdentityTotals
from cityguard_ray.evaluation.open_set import OpenSetScores
from cityguard_ray.evaluation.retrieval import scored_rows
from cityguard_ray.files import require_output_file, write_json
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.privacy.mechanisms import MechanismName
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.runtime import storage
from cityguard_ray.runtime.storage import Place


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Scores are fractions from 0 to 1, and each has a 95% interval."""

    rank1: float
    rank5: float
    rank10: float
    mAP: float
    mINP: float
    intervals: dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class RetrievalScores(Scores):
    """Retrieval scores come with the sizes of the protocol that gave them."""

    queries: int  # Those that were scored.
    queries_without_match: int
    gallery: int
    trials: int
    camera_filter: bool  # Whether a match must come from another camera.
    by_identity: IdentityTotals
    modes: dict[str, dict[str, float]]  # Of a protocol that has several.

    @classmethod
    def of(cls, summary: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {"by_identity": IdentityTotals(**summary["by_identity"])}
        return cls(**summary | typed)


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(RetrievalScores):
    """The result has the fields of `cityguard evaluate --json`. Unmeasured ones are None."""

    rerank: bool
    transit: bool  # Whether the scores include the transit prior.
    appearance_only: RetrievalScores | None  # The scores without it, if they do.
    compactness: float | None
    disparities: dict[str, Disparities]  # By column.
    skipped: list[Skipped]
    cmc: list[float]
    parameters: int | None = None
    flops: int | None = None
    zero_shot: bool | None = None
    tracks: bool | None = None
    runtime: str | None = None
    conditions: dict[str, Scores] | None = None
    open_set: OpenSetScores | None = None

    @classmethod
    def of(cls, summary: dict[str, Any]) -> Self:
        alone, conditions = summary["appearance_only"], summary.get("conditions")
        typed = {
            "appearance_only": alone and RetrievalScores.of(alone),
            "skipped": [Skipped(**entry) for entry in summary["skipped"]],
            "conditions": conditions and {name: Scores(**s) for name, s in conditions.items()},
            "open_set": summary.get("open_set") and OpenSetScores.of(summary["open_set"]),
        }
        return super().of(summary | typed)

    def as_dict(self) -> dict[str, Any]:
        """Return plain JSON values, without the fields that were not measured."""
        optional = {field.name for field in fields(self) if field.default is None}
        return {n: v for n, v in asdict(self).items() if v is not None or n not in optional}

    def save(self, out: Place, *, overwrite: bool = False) -> None:
        """Write the JSON file that `cityguard compare` takes."""
        require_output_file(file := storage.for_output(out), overwrite)
        write_json(file.path, {"format_version": assessment.FORMAT_VERSION, **self.as_dict()})
        file.upload()


def evaluate_model(
    data: Manifest | Place,
    model: Encoder | Model | Path | str,
    *,
    tracks: bool = False,
    rerank: bool = False,
    transit: bool = True,
    zero_shot: bool = False,
    group_by: Sequence[str] = (),
    conditions: Sequence[str] = (),
    max_attacked: int = 1000,
    cameras: Path | str | None = None,
    levels: str | None = None,
    open_set: bool = False,
    epsilon: float | None = None,
    mechanism: MechanismName | None = None,
    dim: int | None = None,
    on_progress: OnProgress = silent,
) -> EvaluationResult:
    """Embed the data's queries and gallery, and score them under its protocol.

    Args:
        data: A labelled folder, a manifest's file, or a manifest from `load_data`.
        model: An encoder, a loaded model, or a model's folder.
        tracks: Whether to pool each track's frames first.
        rerank: Whether to apply k-reciprocal re-ranking.
        transit: Whether to use the model's transit prior where the data has times.
        zero_shot: Whether to treat every camera as one that the model does not know.
        group_by: Columns whose groups are compared for disparities.
        conditions: Attacks and corruptions of the queries, such as "pgd" or "occlusion".
        max_attacked: How many queries each condition is scored on.
        cameras: A camera map, if it is not beside the data.
        levels: What each level of the data's folders is.
        open_set: Whether to also search a noised gallery for present and absent people.
        epsilon: That gallery's ε, by default 50.
        mechanism: Its mechanism, by default "privunit".
        dim: The size of its vectors, by default what a gallery would take.
        on_progress: Is told how far the embedding has come.

    Returns:
        Rank-k, mAP and mINP as fractions, with their intervals.

    Raises:
        InputError: The data or the model cannot be used, or no query has a true match.
    """
    noise = assessment.Noise.checked(open_set, mechanism, epsilon, dim)
    if max_attacked < 1:
        raise InputError(f"`max_attacked=...` is {max_attacked}. Give 1 or more.")
    encoder = model if isinstance(model, Encoder) else Encoder(model)
    if not isinstance(data, Manifest):
        data = assessment.load_test_data(data, encoder.model.card, cameras, levels)
    elif cameras:
        raise InputError("A manifest has its own camera map. Give `cameras=...` to `load_data`.")
    options = assessment.Options(
        tracks,
        rerank,
        transit,
        zero_shot,
        _names(group_by),
        _names(conditions),
        max_attacked,
        noise,
    )
    summary, _ = assessment.assess_model(encoder, scored_rows(data), options, on_progress)
    return EvaluationResult.of(summary)


def evaluate_embeddings(
    embeddings: Embeddings | Path | str,
    *,
    tracks: bool = False,
    rerank: bool = False,
    group_by: Sequence[str] = (),
    open_set: bool = False,
    epsilon: float | None = None,
    mechanism: MechanismName | None = None,
) -> EvaluationResult:
    """Score embeddings from any source by their cosines.

    Args:
        embeddings: What `Encoder.embed` returns, or a Parquet file with an `embedding` column.
        tracks: Whether to take the mean of each track's rows first.
        rerank: Whether to apply k-reciprocal re-ranking.
        group_by: Columns whose groups are compared for disparities.
        open_set: Whether to also search a noised gallery. Without a model it has no stated rates.
        epsilon: That gallery's ε, by default 50.
        mechanism: Its mechanism, by default "privunit".

    Returns:
        Rank-k, mAP and mINP as fractions, with their intervals.

    Raises:
        InputError: The file cannot be read, or no query has a true match.
    """
    noise = assessment.Noise.checked(open_set, mechanism, epsilon, None)
    if not isinstance(embeddings, Embeddings):
        embeddings = read_embeddings(storage.fetch(embeddings))
    options = assessment.Options(rerank=rerank, group_by=_names(group_by), open_set=noise)
    scored = embeddings.mean_of_tracks() if tracks else embeddings
    return EvaluationResult.of(assessment.assess_embeddings(scored, options))


def compare(
    results: Sequence[EvaluationResult | Path | str],
    baselines: Sequence[EvaluationResult | Path | str],
) -> dict[str, dict[str, Any]]:
    """Measure the paired difference between two models or settings on the same queries.

    Args:
        results: One evaluation for each seed, or the files that they were saved to.
        baselines: The same for what they are compared with.

    Returns:
        For each metric, its `value`, `baseline` and `difference`, a 95% `interval` over the test
        people, and with several seeds on each side the t-test's `p_seeds`.

    Raises:
        InputError: The evaluations scored different queries.
    """

    def totals(result: EvaluationResult | Path | str) -> IdentityTotals:
        if isinstance(result, EvaluationResult):
            return result.by_identity
        return assessment.read_totals(storage.fetch(result))

    return intervals.compare(list(map(totals, results)), list(map(totals, baselines)))


def accuracy_by_epsilon(
    data: Place,
    model: Encoder | Model | Path | str,
    *,
    epsilons: Sequence[float] | None = None,
    wanted: Mapping[str, float] | None = None,
    tracks: bool = False,
    draws: int = 3,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Measure accuracy under each noise, ε and dimension, and find the least ε that is enough.

    Args:
        data: Labelled crops with queries and a gallery.
        model: A model, its folder or its encoder.
        epsilons: The values to try, in place of the default grid.
        wanted: The least `rank1`, `mAP` or `matched` to accept. By default, 90% of clean Rank-1.
        tracks: Whether to release one vector for each track.
        draws: How many draws of the noise each point averages.
        on_progress: Is told how far the work is.

    Returns:
        The `points`, the `clean` scores and the `recommended` settings, which may be None.
    """
    grid = privacy_curve.checked_grid(epsilons)
    encoder = model if isinstance(model, Encoder) else Encoder(model)
    manifest = assessment.load_test_data(data, encoder.model.card)
    embeddings = encoder.embed(
        manifest,
        tracks=tracks or manifest.protocol.by_track,
        zero_shot=assessment.is_foreign(manifest, encoder.model.card),
        on_progress=on_progress,
    )
    return privacy_curve.measure(encoder.model, embeddings, grid, wanted, draws, on_progress)


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
