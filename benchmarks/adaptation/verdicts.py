"""Whether the stated false-match rates hold over HTTP, for people whom `adapt` never saw."""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import cityguard_ray as cityguard
from benchmarks.adaptation.accuracy import Experiment
from benchmarks.study import print_table
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.runtime import cluster

EPSILON = 50
DRAWS = 4
_PER_COMPARISON, _PER_SEARCH = 1e-3, 0.05
_FRAMES = 3  # Of each track, as single-picture queries.


def over_http(site: Experiment) -> None:
    with cluster.connect(cpus=3):
        name = f"{site.data.name} verdicts"
        draws = [site.study.result(f"{name} {n}", partial(measure, site)) for n in range(DRAWS)]
    rows = (
        [
            label,
            f"{counts['first'] / counts['searches']:.1%}",
            f"{counts['found'] / counts['searches']:.1%}",
            f"{counts['false matches'] / counts['strangers']:.5f}",
            f"{counts['false alarms'] / counts['searches']:.3f}",
        ]
        for label, counts in [*enumerate(draws), ("all", sum(map(Counter, draws), Counter()))]
    )
    rates = [f"per comparison ({_PER_COMPARISON})", f"per search ({_PER_SEARCH})"]
    print_table(["draw", "Rank-1", "found", *rates], rows)


def measure(site: Experiment) -> Counter[str]:
    """The gallery holds every test track. A query's own records stand aside for the rates."""
    test, model = site.test, site.model("default")
    people, cameras = test.text("identity"), test.text("camera")
    test = test.with_text("track", people + "/" + cameras)
    counts = Counter({"false matches": 0, "false alarms": 0})
    with tempfile.TemporaryDirectory() as folder:
        gallery = cityguard.create_gallery(
            Path(folder, "g"), model, cityguard.Policy(epsilon=EPSILON)
        )
        vectors = site.embeddings("default").vectors
        loaded = cityguard.load_model(model)
        cityguard.add_embeddings(gallery, loaded, Embeddings(test, vectors, loaded.fingerprint))
        key, tracks = cityguard.create_key(gallery, "benchmark", "search"), test.tracks()
        with cityguard.running(gallery.path, port=0) as url, cityguard.Client(url, key) as client:
            for rows in tracks:
                for row in rows[np.linspace(0, len(rows) - 1, _FRAMES).astype(int)]:
                    ask = partial(client.search, [test.source(row)[0]], "benchmark", k=len(tracks))
                    each, whole = (
                        ask(camera=cameras[row], **rate)["matches"]
                        for rate in (
                            {"false_match_rate": _PER_COMPARISON},
                            {"false_alarm_rate": _PER_SEARCH},
                        )
                    )
                    _count(counts, each, whole, people[row], cameras[row])
    return counts


def _count(counts: Counter[str], each: list, whole: list, person: str, camera: str) -> None:
    def is_own(match: dict) -> bool:
        return match["track"].startswith(f"{person}/")

    ranked = [match for match in whole if match["track"] != f"{person}/{camera}"]
    counts["searches"] += 1
    counts["first"] += is_own(ranked[0])
    counts["found"] += any(match["match"] for match in ranked if is_own(match))
    counts["false alarms"] += any(match["match"] for match in whole if not is_own(match))
    counts["strangers"] += sum(not is_own(match) for match in each)
    counts["false matches"] += sum(match["match"] for match in each if not is_own(match))
