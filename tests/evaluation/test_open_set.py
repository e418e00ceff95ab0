import numpy as np
import pytest

from cityguard_ray import Policy, create_gallery, evaluate_embeddings
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import privacy_curve
from cityguard_ray.evaluation.open_set import OpenSet, summarised
from cityguard_ray.evaluation.retrieval import as_served, cosine, scored_rows
from cityguard_ray.ingest.add import add_data
from cityguard_ray.privacy.mechanisms import NoNoise
from cityguard_ray.scoring.tables import ScoreTables
from tests.builders import at_angles


def test_a_person_is_searched_for_in_other_cameras_only():
    people, cameras = ["a", "a", "a", "b", "", ""], ["1", "1", "2", "1", "1", "2"]
    searches = OpenSet.of(at_angles([0, 20, 5, 90, 180, 180], identity=people, camera=cameras))
    assert searches.records.manifest.text("identity").tolist() == ["a", "a", "b", "", ""]
    tracks = [[each.tolist() for each in searches.tracks_of(n)] for n in range(len(searches))]
    assert tracks == [[[0], [1]], [[0], [1]], [[1], [0]]]


def test_the_figures_of_four_searches():
    # The rate at which the person matches, and an impostor; the place, the shortlist, too long.
    outcomes = [[0.001, 0.03, 0, 1, 0], [0.04, 0.3, 1, 3, 0], [0.2, 0.6, 2, 2, 0], [1, 1, 9, 4, 1]]
    found = summarised(np.array(outcomes), calibrated=True)
    assert (found["matched_as_stated"], found["false_alarms_as_stated"]) == (0.5, 0.25)
    assert [point.matched for point in found["curve"]] == [0.25, 0.5, 0.5, 0.5, 0.5, 0.75]
    assert (found["rank1"], found["shortlist_coverage"]) == (0.25, 0.5)
    assert (found["shortlist_median"], found["shortlist_too_long"]) == (2.5, 0.25)


def test_the_command_measures_the_verdict_under_noise(cli, city_folder, model_folder):
    command = ("evaluate", city_folder, "--model", model_folder, "--no-transit")
    clear, noisy = (cli(*command, "--open-set", "--epsilon", e)["open_set"] for e in (1000, 3))
    assert clear["rank1"] > 2 * noisy["rank1"]
    assert clear["shortlist_mean"] < noisy["shortlist_mean"]
    assert min(clear["shortlist_coverage"], noisy["shortlist_coverage"]) > 0.8
    matched = [point["matched"] for point in clear["curve"]]
    assert matched == sorted(matched)
    assert matched[2] == clear["matched"] > noisy["matched"]
    assert "--open-set" in cli(*command, "--epsilon", 50, status=2)["error"]
    cli(*command, "--open-set", "--dim", 7, status=2)


def test_embeddings_alone_have_no_stated_rate(encoder, city):
    embeddings = encoder.embed(scored_rows(city))
    found = evaluate_embeddings(embeddings, open_set=True, mechanism="none").open_set
    assert found.matched_as_stated is None
    assert found.rank1 > 0.3
    assert found.shortlist_coverage > 0.8
    rows = embeddings.manifest
    alone = rows.with_text("camera", [None] * len(rows)).with_text("track", rows.text("identity"))
    with pytest.raises(InputError, match="two tracks"):
        evaluate_embeddings(Embeddings(alone, embeddings.vectors), open_set=True)


def test_the_curve_aims_at_the_share_matched(encoder, city, monkeypatch):
    monkeypatch.setattr(privacy_curve, "MECHANISMS", ("privunit",))
    monkeypatch.setattr(privacy_curve, "SEARCHES", 40)
    embeddings = encoder.embed(scored_rows(city), tracks=True)
    searches = OpenSet.of(embeddings, 40)
    least, most = (
        max(searches.scores(encoder.model, epsilon=e, dim=d).matched for d in encoder.model.dims)
        for e in (1, 1000)
    )
    assert least < most
    result = privacy_curve.measure(encoder.model, embeddings, [1, 1000], {"matched": most}, 1)
    best = result["recommended"]
    assert 1 < best["epsilon"] <= 1000
    assert searches.scores(encoder.model, **best).matched >= most


def test_evaluation_scores_as_the_service_does(tmp_path, model_folder, encoder, city):
    card, dim = encoder.model.card, encoder.network.dim
    queries, stored = city.split("query").take(range(0, 12, 2)), city.split("gallery")
    records = encoder.embed(stored, tracks=True)
    served = as_served(cosine, ScoreTables.of(card, dim, NoNoise(dim)), card.transit)
    with create_gallery(tmp_path / "g", model_folder, Policy(mechanism="none")) as gallery:
        add_data(gallery, encoder, stored)
        for number, row in enumerate(served(encoder.embed(queries), records)):
            seen = {"camera": queries.text("camera")[number], "time": queries.times[number]}
            reply = gallery.search(queries.source(number)[0], "test", k=100, **seen)
            scores = {match["track"]: match["score"] for match in reply["matches"]}
            assert [scores[n] for n in records.manifest.text("track")] == pytest.approx(
                row, abs=0.01
            )
