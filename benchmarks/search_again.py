"""What searching again from confirmed matches finds, against reading on in the first answer."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.adaptation.accuracy import Experiment
from benchmarks.study import Study, print_table
from cityguard_ray.adaptation.tracks import thinned
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.evaluation.intervals import IdentityTotals, compare
from cityguard_ray.library.replies import Match

EPSILON = 50
_FRAMES = 6  # Of each track.
_QUERIES = 3  # Of those, each the only picture of a case.
_CHECKED = (1, 3)  # How many tracks the investigator checks before searching again.
_NEXT = 3  # And how many after.
_OWN_TRACK = ("absent", "stored")

Search = Callable[[tuple[str, ...]], list[Match]]  # From the ids of the confirmed records.
Counts = dict[str, dict[str, Counter[str]]]  # By setting, and then by person.


class _Site(Experiment):
    @cached_property
    def manifest(self) -> Manifest:
        """Its tracks are named PERSON/CAMERA."""
        whole = super().manifest
        names = whole.text("identity") + "/" + whole.text("camera")
        return thinned(whole.with_text("track", names), _FRAMES)


class _RememberingEncoder(cityguard.Encoder):
    """Embeds each picture once, however often it is searched with."""

    @cached_property
    def _seen(self) -> dict[tuple[bytes | str, ...], np.ndarray]:
        return {}

    def features(self, pixels: np.ndarray, cameras: Any, camera_map: Any = None) -> np.ndarray:
        if (key := (pixels.tobytes(), *cameras)) not in self._seen:
            self._seen[key] = super().features(pixels, cameras, camera_map)
        return self._seen[key]


def main(model: Path, out: Path, data: Path, draws: int = 4) -> None:
    """MODEL is adapted, with no labels and no training, on other people than those searched for."""
    site = _Site(Study(out), model, data)
    one_draw = partial(measure, site, _RememberingEncoder(site.model("linear")))
    totals: Counts = defaultdict(lambda: defaultdict(Counter))
    for draw in range(draws):
        counts = site.study.result(f"{data.name} search again {draw}", one_draw)
        for setting, people in counts.items():
            for person, own in people.items():
                totals[setting][person].update(own)
    rows = (
        [
            setting,
            sum(own["sightings"] for own in people.values()),
            *(_change(people, metric, "sightings") for metric in ("matched", "next")),
            _change(people, "false alarms", "searches"),
        ]
        for setting, people in totals.items()
    )
    outcomes = ["marked as a match", f"among the next {_NEXT}", "searches with a false alarm"]
    print_table(["own track, tracks checked", "sightings left", *outcomes], rows)


def measure(site: Experiment, encoder: cityguard.Encoder) -> Counts:
    """One draw of the noise. The gallery holds every test track."""
    test, model = site.test, site.model("linear")
    people, cameras = test.text("identity"), test.text("camera")
    loaded, tracks = cityguard.load_model(model), test.tracks()
    embeddings = Embeddings(test, site.embeddings("linear").vectors, loaded.fingerprint)
    counts: Counts = defaultdict(lambda: defaultdict(Counter))
    with (
        tempfile.TemporaryDirectory() as folder,
        cityguard.create_gallery(
            Path(folder, "g"), model, cityguard.Policy(epsilon=EPSILON)
        ) as gallery,
    ):
        cityguard.add_embeddings(gallery, loaded, embeddings)
        gallery.encoder = encoder

        @cache
        def search(row: int, confirmed: tuple[str, ...]) -> list[Match]:
            picture = test.source(row)[0]
            return gallery.search(picture, "benchmark", records=confirmed, k=len(tracks))["matches"]

        for rows in tracks:
            for row in rows[np.linspace(0, len(rows) - 1, _QUERIES).astype(int)]:
                for own, checked in product(_OWN_TRACK, _CHECKED):
                    case = _case(partial(search, row), people[row], cameras[row], own, checked)
                    counts[f"{own}, {checked}"][people[row]].update(dict(case))
    return counts


def _case(
    search: Search, person: str, camera: str, own: str, checked: int
) -> Iterator[tuple[str, int]]:
    """The investigator never errs. One who has confirmed nothing can only read on."""

    def is_true(match: Match) -> bool:
        return match["track"].startswith(f"{person}/")

    source = f"{person}/{camera}"
    first = [match for match in search(()) if own == "stored" or match["track"] != source]
    decided = {source, *(match["track"] for match in first[:checked])}
    again = search(tuple(sorted(match["id"] for match in first[:checked] if is_true(match))))
    yield "searches", 1
    yield "sightings", sum(is_true(match) for match in first if match["track"] not in decided)
    for name, answer in (("first", first), ("again", again)):
        left = [match for match in answer if match["track"] not in decided]
        yield f"{name} matched", sum(bool(match["match"]) for match in left if is_true(match))
        yield f"{name} next", sum(map(is_true, left[:_NEXT]))
        yield f"{name} false alarms", any(match["match"] for match in left if not is_true(match))


def _change(people: dict[str, Counter[str]], metric: str, among: str) -> str:
    """From the first answer to the second, with the 95% interval of the difference over people."""
    counted = {person: own for person, own in people.items() if own[among]}

    def totals(answer: str) -> list[IdentityTotals]:
        sums = [float(own[f"{answer} {metric}"]) for own in counted.values()]
        sizes = [own[among] for own in counted.values()]
        return [IdentityTotals(list(counted), sizes, {metric: sums})]

    found = compare(totals("again"), totals("first"))[metric]
    low, high = (100 * end for end in found["interval"])
    return f"{found['baseline']:.0%} → {found['value']:.0%} ({low:+.0f} to {high:+.0f})"


if __name__ == "__main__":
    typer.run(main)
