from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray.adaptation.pairs import pairing
from cityguard_ray.adaptation.pairs.matching import group_crops, match_site
from cityguard_ray.adaptation.pairs.pairing import Pairs, match_probabilities
from cityguard_ray.adaptation.pairs.people import number_people
from cityguard_ray.adaptation.steps.linear import Transform, fit_centres
from cityguard_ray.adaptation.tracks import Tracks, numbered, without_labels
from tests.adaptation.simulation import CROSSING, simulated_site
from tests.builders import manifest_of


def precision_and_recall(pairs, people):
    right = (people[pairs.first] == people[pairs.second]).sum()
    sizes = np.bincount(people)
    return right / len(pairs), right / (sizes * (sizes - 1) / 2).sum()


def test_the_chances_of_a_small_matching_are_those_found_by_listing_it():
    # Edges a-x, a-y and b-y. The matchings weigh 1, 2, 3, 4, and 2·4 for a-x with b-y.
    chances = match_probabilities(np.array([0, 0, 1]), np.array([0, 1, 1]), np.array([2.0, 3, 4]))
    assert chances == pytest.approx([10 / 18, 3 / 18, 12 / 18])


@pytest.mark.parametrize(("lonely", "least"), [(0, 0.98), (0.8, 0.6)])
def test_pairing_survives_people_who_pass_one_camera(lonely, least):
    tracks, people = simulated_site(200, lonely=lonely)
    pairs = match_site(tracks, 0.2).pairs
    precision, recall = precision_and_recall(pairs, people)
    assert precision > least
    assert recall > 0.95
    assert (tracks.cameras[pairs.first] != tracks.cameras[pairs.second]).all()


def test_pairs_stay_mostly_right_among_many_cameras_that_few_people_pass():
    tracks, people = simulated_site(300, cameras=20, visits=4, dim=128, noise=1.0)
    precision, recall = precision_and_recall(match_site(tracks, 0.2).pairs, people)
    assert precision > 0.8
    assert recall > 0.95


def test_clocks_give_a_prior_that_finds_more_of_the_pairs():
    found = {}
    for timed in (False, True):
        tracks, people = simulated_site(300, noise=1.1, visits=2, timed=timed)
        matching = match_site(tracks, 0.2)
        found[timed] = precision_and_recall(matching.pairs, people)
    assert np.expm1(matching.prior.pairs["c00"]["c01"][0]) == pytest.approx(CROSSING, rel=0.1)
    assert found[True][0] > 0.75
    assert found[True][1] > found[False][1] + 0.1


@pytest.mark.parametrize(("timed", "least"), [(True, 0.95), (False, 0.4)])
def test_a_large_site_is_compared_in_blocks(timed, least, monkeypatch):
    monkeypatch.setattr(pairing, "BLOCK", 300)
    sizes, nearest = [], pairing._nearest
    monkeypatch.setattr(
        pairing,
        "_nearest",
        lambda v, *rest, **how: sizes.append(len(v)) or nearest(v, *rest, **how),
    )
    tracks, people = simulated_site(400, timed=timed)
    precision, recall = precision_and_recall(match_site(tracks, 0.2).pairs, people)
    assert max(sizes) <= 300
    assert precision > 0.85
    assert recall > least


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 9, 5, 20, 50, 51], [0, 1, 0]),
        ([0, 9, 10, 20, 50, 51], [0, 0, 0]),
        ([None] * 6, [0, 1, 0]),
    ],
    ids=["overlapping", "one after the other", "without clocks"],
)
def test_tracks_that_could_overlap_in_a_camera_are_never_one_person(times, expected):
    manifest = manifest_of(track=list("001122"), camera=list("aaaabb"), time=times)
    vectors = np.ones((3, 1), np.float32)
    tracks = Tracks(manifest, ("a", "b"), vectors, vectors, np.arange(3))
    pairs = Pairs(np.array([0, 1]), np.array([2, 2]), np.array([0.9, 0.8]))
    assert number_people(tracks, vectors, pairs).tolist() == expected


def test_lone_crops_of_one_passage_become_one_track():
    tracks, _ = simulated_site(60)
    rows = np.arange(len(tracks.frames))
    crops = replace(
        tracks, manifest=numbered(tracks.manifest, rows), means=tracks.frames, frame_tracks=rows
    )
    vectors = Transform(fit_centres(crops, rows >= 0)).of_tracks(crops)
    merged = crops.merged(group_crops(crops, vectors))
    assert (merged.frame_tracks == tracks.frame_tracks).all()
    assert merged.means == pytest.approx(tracks.means, abs=1e-6)


def test_an_identity_groups_rows_within_one_camera_only_and_is_then_forgotten():
    manifest = manifest_of(
        identity=["ann", "ann", "ann", "ann", None, None],
        camera=list("aabaaa"),
        track=[None, None, None, "ann", None, None],
    )
    bare = without_labels(manifest)
    assert bare.text("track").tolist() == list("001234")
    assert bare.distinct("identity") == []
