import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.protocol import Protocol, Trial
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import metrics
from cityguard_ray.evaluation.diagnostics import compactness
from cityguard_ray.evaluation.disparities import disparities, gaps
from cityguard_ray.evaluation.intervals import IdentityTotals, compare
from cityguard_ray.evaluation.rerank import reranked_rows
from cityguard_ray.evaluation.retrieval import evaluate
from tests.builders import at_angles, manifest_of, unit_vectors


def ranked(identities, cameras=None, protocol=None):
    """Person `a` in camera 1 searches a gallery that ranks as listed."""
    count = len(identities)
    embeddings = at_angles(
        range(count + 1),
        protocol,
        identity=["a", *identities],
        camera=["1", *(cameras or "2" * count)],
        split=["query"] + ["gallery"] * count,
    )
    return evaluate(embeddings)


def test_hand_computed_values():
    assert ranked("ba").scores.means() == {
        "rank1": 0,
        "rank5": 1,
        "rank10": 1,
        "mAP": 0.5,
        "mINP": 0.5,
    }
    scores = ranked("abab").scores.means()
    assert (scores["rank1"], scores["mAP"], scores["mINP"]) == pytest.approx((1, 5 / 6, 2 / 3))


def test_only_the_same_person_in_the_same_camera_and_junk_are_dropped():
    assert ranked(["a", "-1", "b", None, "a"], "12122").scores.first_hit == [3]


def test_one_camera_has_no_filter_but_a_query_never_finds_itself():
    assert not ranked("ab", "11").camera_filter
    embeddings = at_angles(
        [0, 0, 5, 9], identity=list("aaba"), path=list("qqxy"), split=["query", *["gallery"] * 3]
    )
    assert evaluate(embeddings).scores.first_hit == [2]


def test_queries_without_a_match_are_counted_and_not_scored():
    result = evaluate(
        at_angles([0, 1, 2], identity=list("aza"), split=["query", "query", "gallery"])
    )
    assert (result.queries, result.unmatched) == (1, 1)
    with pytest.raises(InputError, match="No query has a true match"):
        ranked("bc")


def test_a_collapsed_model_scores_nothing():
    embeddings = at_angles([0] * 4, identity=list("aabc"), split=["query", *["gallery"] * 3])
    assert evaluate(embeddings).scores.first_hit == [3]


def test_the_infrared_protocol_skips_a_camera_and_ranks_people():
    protocol = Protocol(ignored_cameras=(("1", "2"),), distinct_ranks=True)
    scores = ranked("abbba", "23333", protocol).scores
    assert (scores.first_hit[0], scores.ap[0]) == (2, 0.25)


def test_trials_are_averaged_by_mode():
    trials = [
        Trial(mode, frozenset("q"), frozenset(g))
        for mode, g in (("all", "xy"), ("all", "y"), ("few", "y"))
    ]
    result = evaluate(
        at_angles([0, 1, 2], Protocol(tuple(trials)), identity=list("aba"), path=list("qxy"))
    )
    assert (
        result.trials,
        result.scores.means()["rank1"],
        result.modes["few"].means()["rank1"],
    ) == (2, 0.5, 1)


def test_chunked_ap_equals_scikit_learn(monkeypatch):
    monkeypatch.setattr(metrics, "_CHUNK_VALUES", 500)
    people, vectors = np.arange(130) % 10, unit_vectors(130)
    manifest = manifest_of(
        identity=people.astype(str).tolist(), split=["query"] * 30 + ["gallery"] * 100
    )
    expected = [
        average_precision_score(people[30:] == people[q], vectors[30:] @ vectors[q])
        for q in range(30)
    ]
    assert evaluate(Embeddings(manifest, vectors)).scores.ap == pytest.approx(expected)


def dense_rerank(items, queries, k1=20, k2=6, blend=0.3):
    """The paper's definition, with sets and full matrices."""
    distance = 1 - items @ items.T
    distance /= distance.max(axis=1, keepdims=True)
    order = distance.argsort(axis=1)

    def reciprocal(item, k):
        return {other for other in order[item, : k + 1] if item in order[other, : k + 1]}

    encoding = np.zeros_like(distance)
    for item in range(len(items)):
        core = reciprocal(item, k1)
        halves = [reciprocal(member, k1 // 2) for member in core]
        members = list(
            core.union(*(half for half in halves if len(half & core) > 2 / 3 * len(half)))
        )
        encoding[item, members] = np.exp(-distance[item, members])
    encoding = (encoding / encoding.sum(axis=1, keepdims=True))[order[:, :k2]].mean(axis=1)
    pair = encoding[:queries, None], encoding[queries:]
    jaccard = 1 - np.minimum(*pair).sum(axis=2) / np.maximum(*pair).sum(axis=2)
    return (1 - blend) * jaccard + blend * distance[:queries, queries:]


@pytest.mark.parametrize("count", [5, 150])
def test_sparse_reranking_equals_the_dense_definition(count):
    items = unit_vectors(count, dim=6)
    rows = np.stack(list(reranked_rows(items[:3], items[3:])))
    assert 1 - rows == pytest.approx(dense_rerank(items, 3), abs=1e-5)


def test_intervals_resample_people_and_pairing_finds_a_small_steady_gain():
    values = np.random.default_rng(0).random(200)
    names = list(map(str, range(200)))
    once, tenfold = (IdentityTotals(names, [n] * 200, {"mAP": list(values * n)}) for n in (1, 10))
    low, high = once.intervals()["mAP"]
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)
    assert tenfold.intervals()["mAP"] == pytest.approx([low, high])
    better = [
        IdentityTotals(names, [1] * 200, {"mAP": list(values + g)}) for g in (0.009, 0.01, 0.011)
    ]
    result = compare(better, [once] * 3)["mAP"]
    assert result["interval"] == pytest.approx([0.01, 0.01])
    assert result["p_seeds"] < 0.01
    with pytest.raises(InputError, match="different queries"):
        compare([once], [tenfold])


def test_disparities_by_hand():
    groups = {
        "day": {"true_match_rate": 0.9, "false_match_rate": 0.01, "auc": 0.95},
        "night": {"true_match_rate": 0.6, "false_match_rate": 0.03, "auc": 0.8},
    }
    assert gaps(groups, 0.9) == pytest.approx(
        {"dpd": 0.14, "deodds": 0.3, "auc": 0.9, "es_auc": 0.9 / 1.15}
    )
    embeddings = at_angles(
        [0, 10, 1, 90],
        identity=list("abab"),
        light=["day", "night"] * 2,
        split=["query"] * 2 + ["gallery"] * 2,
    )
    found = disparities(embeddings, "light")["groups"]
    assert [(group["rank1"], group["auc"]) for group in found.values()] == [(1, 1), (0, 0)]


def test_compactness_by_hand():
    embeddings = at_angles([30, -30, 150, 210], identity=list("aabb"))
    assert compactness(embeddings) == pytest.approx(0.5 - 3**0.5)
