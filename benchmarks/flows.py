"""Private flow counts on a synthetic city of 5,000 tracks: matching error and noise, apart."""

import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.study import print_table
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.gallery import flows

# The demo's streets and cameras, which come from the seed, with other people on them.
CITY = CityConfig(people=1250, visits=4, frames=2, test_share=1, hours=4, crowd=1)
REPEATS = 20


def main(model: Path, out: Path, track_epsilon: float = 50, epsilon: float = 1) -> None:
    """MODEL is the one that `cityguard demo` trains."""
    if not (out / "city").exists():
        synthesize(out / "city", CITY)
    city = cityguard.load_data(out / "city")
    true_counts = _crossings(city)
    since, until = city.times.min(), city.times.max() + 1
    with tempfile.TemporaryDirectory() as folder:
        policy = cityguard.Policy(epsilon=track_epsilon, flow_budget=REPEATS * epsilon)
        gallery = cityguard.create_gallery(Path(folder, "g"), model, policy)
        cityguard.add_data(gallery, cityguard.open_encoder(gallery), city)
        query = flows.FlowQuery(since, until, epsilon)
        routes = flows.routes_for(gallery.config.camera_map, query)
        counts = flows.exact_counts(gallery, query, routes, flows.threshold_for(gallery, query))
        matched = counts[:, 0] - counts[:, 1]
        # The same question would get the same answer, so each repeat has a later end.
        replies = [
            flows.private_flows(gallery, flows.FlowQuery(since, until + n, epsilon))
            for n in range(REPEATS)
        ]
    busy = [pair for pair, count in true_counts.items() if count >= 100]
    true = np.array([true_counts[pair] for pair in busy])
    by_pair = dict(zip(((r.start, r.end) for r in routes), matched, strict=True))
    exact = np.array([by_pair.get(pair, 0) for pair in busy])
    answers = [{(f["from"], f["to"]): f["count"] for f in reply["flows"]} for reply in replies]
    released = np.array([[answer.get(pair, 0) for pair in busy] for answer in answers])
    bounds = [
        abs(f["count"] - true_counts[f["from"], f["to"]]) <= f["error"] + f["matching_error"]
        for reply in replies
        for f in reply["flows"]
    ]
    print(f"{np.mean(bounds):.0%} of the counts lie within both errors of the truth")
    print(f"{counts[:, 1].sum()} of {counts[:, 0].sum()} crossings were put down to chance")
    print(
        f"{len(city.tracks())} tracks; {len(busy)} pairs with 100+ crossings, of which "
        f"{sum(pair in by_pair for pair in busy)} are counted; "
        f"sensitivity {replies[0]['sensitivity']}"
    )
    errors = {"matching": exact - true, "noise": released - exact, "total": released - true}
    print_table(
        ["error", "median, relative", "90th percentile", "mean, signed"],
        (
            [
                name,
                *(f"{v:.1%}" for v in np.quantile(abs(e) / true, [0.5, 0.9])),
                f"{(e / true).mean():+.1%}",
            ]
            for name, e in errors.items()
        ),
    )


def _crossings(city: Manifest) -> Counter[tuple[str, str]]:
    people, cameras = city.text("identity"), city.text("camera")
    seen = sorted((people[r[0]], city.times[r[0]], cameras[r[0]]) for r in city.tracks())
    return Counter((one[2], other[2]) for one, other in pairwise(seen) if one[0] == other[0])


if __name__ == "__main__":
    typer.run(main)
