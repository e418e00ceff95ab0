from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray.adaptation.pairs.matching import match_site
from cityguard_ray.adaptation.steps.calibration import camera_bias, fit_heads, score_histograms
from cityguard_ray.adaptation.steps.linear import Transform, fit_centres
from cityguard_ray.adaptation.steps.selection import Selection, Site, select_linear
from cityguard_ray.data.embeddings import unit
from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.privacy.mechanisms import PrivUnit
from tests.adaptation.simulation import simulated_site


def selected(tracks, strength=0.2):
    untouched = Transform(np.zeros((len(tracks.camera_names) + 1, 64), np.float32))
    start = Selection.of(Site.of(tracks, match_site(tracks, 0.2)), lambda *_: untouched)
    return start, select_linear(start, strength)


def kept(selection):
    return [decision.step for decision in selection.decisions if decision.kept]


def test_each_step_is_kept_where_it_helps_and_centring_removes_the_cameras_bias():
    start, chosen = selected(simulated_site(150, pose=1.0)[0])
    assert kept(chosen) == ["centring", "whitening"]
    assert min(camera_bias(start.candidate, start.site.people)) > 0.15
    assert np.abs(camera_bias(chosen.candidate, chosen.site.people)).max() < 0.03


def test_whitening_is_dropped_where_there_is_nothing_to_whiten():
    _, chosen = selected(simulated_site(60, noise=0.9)[0], strength=0.9)
    whitening = chosen.decisions[-1]
    assert whitening.check.after < whitening.check.before
    assert kept(chosen) == ["centring"]
    assert chosen.transform().whitening is None


def test_a_camera_with_one_track_keeps_that_persons_looks():
    tracks, _ = simulated_site(100, bias=0)
    used = (tracks.cameras > 0) | (np.arange(len(tracks)) == np.argmin(tracks.cameras))
    centres = fit_centres(tracks, used)
    assert np.linalg.norm(centres[0] - centres[-1]) < 0.3


def test_centres_that_were_right_stay_nearly_as_they_are():
    tracks, people = simulated_site(400)
    right = fit_centres(tracks, people >= 0)
    afresh, known = fit_centres(tracks, people < 6), fit_centres(tracks, people < 6, right)
    assert np.linalg.norm(known - right) < np.linalg.norm(afresh - right) / 2


def test_the_threshold_holds_under_noise_for_people_who_were_not_adapted_on():
    everyone, people = simulated_site(700, pose=0.7, lonely=0.2)
    site = people % 2 == 0
    _, chosen = selected(everyone.take(site))
    matching, transform, noise = chosen.site.matching, chosen.transform(), PrivUnit(50, 32)
    histogram = score_histograms(chosen.candidate, matching, [32])[32]
    head = fit_heads(chosen.site.tracks, transform, matching.pairs, site[site], [32])[32]
    others, impostors = everyone.take(~site), people[~site, None] != people[~site]
    vectors = unit(transform.of_tracks(others) @ head)
    scores = (vectors @ noise.release(vectors, np.random.default_rng(0)).T)[impostors]
    for rate in (1e-2, 1e-3):
        threshold = ImpostorScores.fit(histogram.different, [noise]).threshold(rate)
        assert (scores > threshold).mean() == pytest.approx(rate, rel=0.4)


@pytest.mark.parametrize("timed", [False, True])
def test_one_camera_gets_a_threshold_only_from_tracks_that_overlap(timed):
    tracks, _ = simulated_site(200, cameras=1, visits=1, timed=timed)
    if timed:  # A crowd, in which each track overlaps several others.
        table = tracks.manifest.table
        times = np.repeat(np.arange(200.0), 2) + np.tile([0, 5], 200)
        table = table.set_column(table.column_names.index("time"), "time", [times])
        tracks = replace(tracks, manifest=replace(tracks.manifest, table=table))
    _, chosen = selected(tracks)
    assert not len(chosen.site.matching.pairs)
    assert kept(chosen) == ["centring"]
    assert bool(score_histograms(chosen.candidate, chosen.site.matching, [32])) == timed
