"""Private flow counts on a synthetic city of 5,000 tracks: matching error and noise, apart."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.study import print_table
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.gallery.documents import FlowTable
from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows
from cityguard_ray.gallery.flows.counting import Tally

REPEATS = 20
Pair = tuple[str, str]


def main(
    model: Path,
    out: Path,
    track_epsilon: float = 50,
    epsilon: float = 1,
    crowd: int = 1,
    hours: float = 4,
) -> None:
    """MODEL is the one that `cityguard demo` trains. Each crowd is other people on its streets."""
    if not (folder := out / f"crowd-{crowd}-in-{hours:g}h").exists():
        config = CityConfig(people=1250, visits=4, frames=2, test_share=1, hours=hours, crowd=crowd)
        synthesize(folder, config)
    city = cityguard.load_data(folder)
    true_counts = _crossings(city)
    query = FlowQuery(city.times.min(), city.times.max() + 1, epsilon, recount=True)
    with tempfile.TemporaryDirectory() as scratch:
        policy = cityguard.Policy(epsilon=track_epsilon, flow_budget=2 * REPEATS * epsilon)
        gallery = cityguard.create_gallery(Path(scratch, "g"), model, policy)
        cityguard.add_data(gallery, cityguard.open_encoder(gallery), city)
        tally = Tally(gallery, query)
        (matched, chance), (found, unpaired) = (
            tally.exact(query.window).T,
            tally.expected(query.window),
        )
        replies = [private_flows(gallery, query) for _ in range(REPEATS)]
        series = [flow_series(gallery, query, "1h")["periods"] for _ in range(REPEATS)]
    busy = [pair for pair, count in true_counts.items() if count >= 100]
    true = np.array([true_counts[pair] for pair in busy])
    pairs = [(route.start, route.end) for route in tally.routes]

    def on_busy(counts: np.ndarray) -> np.ndarray:
        by_pair = dict(zip(pairs, counts, strict=True))
        return np.array([by_pair.get(pair, 0) for pair in busy])

    exact = on_busy((matched - unpaired * chance) / found)
    released = np.array([_summed([reply], busy) for reply in replies])
    bounds = [
        abs(f["count"] - true_counts[f["from"], f["to"]]) <= f["error"] + f["matching_error"]
        for reply in replies
        for f in reply["flows"]
    ]
    print(f"{np.mean(bounds):.0%} of the counts lie within both errors of the truth")
    print(f"{found.mean():.0%} of the crossings are expected to match")
    print(f"{unpaired @ chance:.0f} of {matched.sum()} matches were put down to chance")
    print(
        f"{len(city.tracks())} tracks; {len(pairs)} pairs are counted, which hold "
        f"{len(set(busy) & set(pairs))} of the {len(busy)} with 100+ crossings; "
        f"sensitivity {tally.sensitivity}"
    )
    errors = {
        "matches less all of chance, uncorrected": on_busy(matched - chance) - true,
        "matching": exact - true,
        "noise": released - exact,
        "total": released - true,
        "total, as the sum of an hourly series": [_summed(each, busy) for each in series] - true,
    }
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


def _summed(tables: Iterable[FlowTable], pairs: Sequence[Pair]) -> list[int]:
    totals = Counter[Pair]()
    for table in tables:
        totals.update({(flow["from"], flow["to"]): flow["count"] for flow in table["flows"]})
    return [totals[pair] for pair in pairs]


def _crossings(city: Manifest) -> Counter[Pair]:
    people, cameras = city.text("identity"), city.text("camera")
    seen = sorted((people[r[0]], city.times[r[0]], cameras[r[0]]) for r in city.tracks())
    return Counter((one[2], other[2]) for one, other in pairwise(seen) if one[0] == other[0])


if __name__ == "__main__":
    typer.run(main)
