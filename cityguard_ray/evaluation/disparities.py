"""Measure whether the model serves some cameras or groups worse. Only the user defines groups."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.metrics import Judge, pair_histograms, score_queries
from cityguard_ray.evaluation.retrieval import cosine, trial_sets

MAX_GROUPS = 1000
FALSE_MATCH_RATE = 0.01
_BINS = 4000


class GroupScores(TypedDict):
    queries: int
    rank1: float
    mAP: float
    auc: float
    true_match_rate: float
    false_match_rate: float


class Gaps(TypedDict):
    """All but `auc` are None if only one group could be scored, since 0 would claim equality."""

    dpd: float | None
    deodds: float | None
    auc: float
    es_auc: float | None


class Disparities(Gaps):
    groups: dict[str, GroupScores]


def disparities(embeddings: Embeddings, column: str) -> Disparities:
    """Group the queries by a column, and compare retrieval and pairwise verification.

    All groups share the threshold that gives 1% false matches overall. DPD is the range of the
    acceptance rate, with true and false pairs weighted equally; DEOdds is the larger of the ranges
    of the true-match and false-match rates; ES-AUC is AUC / (1 + Σ |AUC - group's AUC|).
    """
    _, query, gallery = next(trial_sets(embeddings))
    names, codes = np.unique(query.manifest.text(column).astype(str), return_inverse=True)
    if len(names) > MAX_GROUPS:
        raise InputError(f"Column {column!r} has over {MAX_GROUPS} values. Group by a coarser one.")
    judge = Judge(query.manifest, gallery.manifest)
    counts = pair_histograms(cosine(query, gallery), judge, codes, _BINS)
    impostors = counts[:, 1].sum(axis=0)
    passes = impostors[::-1].cumsum()[::-1] <= FALSE_MATCH_RATE * impostors.sum()
    groups: dict[str, GroupScores] = {}
    for code, name in enumerate(names):
        if not counts[code].sum(axis=1).all():
            continue
        members = query.take(codes == code)
        scores = score_queries(cosine(members, gallery), Judge(members.manifest, gallery.manifest))
        true_rate, false_rate = counts[code][:, passes].sum(axis=1) / counts[code].sum(axis=1)
        groups[str(name) or "(none)"] = {
            "queries": len(scores.ap),
            "rank1": scores.means()["rank1"],
            "mAP": scores.means()["mAP"],
            "auc": histogram_auc(*counts[code]),
            "true_match_rate": float(true_rate),
            "false_match_rate": float(false_rate),
        }
    if not groups:
        raise InputError(f"No group of {column!r} has both true and false pairs. Add more people.")
    return {"groups": groups, **gaps(groups, histogram_auc(*counts.sum(axis=0)))}


def gaps(groups: Mapping[str, GroupScores], overall_auc: float) -> Gaps:
    if len(groups) < 2:
        return {"dpd": None, "deodds": None, "auc": overall_auc, "es_auc": None}
    true_rates, false_rates, aucs = np.transpose(
        [(g["true_match_rate"], g["false_match_rate"], g["auc"]) for g in groups.values()]
    )
    return {
        "dpd": float(np.ptp((true_rates + false_rates) / 2)),
        "deodds": float(max(np.ptp(true_rates), np.ptp(false_rates))),
        "auc": overall_auc,
        "es_auc": float(overall_auc / (1 + np.abs(overall_auc - aucs).sum())),
    }


def histogram_auc(same: np.ndarray, different: np.ndarray) -> float:
    below = different.cumsum() - different / 2
    return float((same * below).sum() / same.sum() / different.sum())
