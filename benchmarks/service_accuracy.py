"""Rank-1 through the HTTP service, with a real gallery for each ε."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.study import Study, print_table, with_interval
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.evaluation.intervals import IdentityTotals
from cityguard_ray.gallery import records
from cityguard_ray.runtime import cluster


def main(data: Path, model: Path, out: Path, epsilon: list[float] | None = None) -> None:
    manifest = cityguard.load_data(data)
    crops = cityguard.Encoder(cityguard.load_model(model)).embed(manifest.split("gallery"))
    at = partial(measure, manifest.split("query"), crops, model)
    with cluster.connect(cpus=3):
        results = {
            each: Study(out).result(f"epsilon {each:g}", partial(at, each))
            for each in epsilon or (20, 50, 100, 200)
        }
    rows = ([f"{e:g}", r["dim"], with_interval(r, "rank1")] for e, r in results.items())
    print_table(["ε", "dimension", "Rank-1"], rows)


def measure(queries: Manifest, crops: Embeddings, model: Path, epsilon: float) -> dict[str, Any]:
    people, cameras = queries.text("identity"), queries.text("camera")
    stored_people = crops.manifest.text("identity")
    tracks = [
        records.Track(str(n), c, None, "") for n, c in enumerate(crops.manifest.text("camera"))
    ]
    with tempfile.TemporaryDirectory() as folder:
        gallery = cityguard.create_gallery(
            Path(folder, "g"), model, cityguard.Policy(epsilon=epsilon)
        )
        clean = cityguard.load_model(model).project(crops.vectors, gallery.config.dim)
        records.add(gallery, tracks, clean)
        key = cityguard.create_key(gallery, "benchmark", "search", quota=len(queries))
        with cityguard.running(gallery.path, port=0) as url, cityguard.Client(url, key) as client:

            def is_hit(row: int) -> bool:
                """As in `evaluate`, the query's own person in its own camera does not count."""
                reply = client.search([queries.source(row)[0]], "benchmark", camera=cameras[row])
                found = ((stored_people[int(m["track"])], m["camera"]) for m in reply["matches"])
                return (
                    next(p for p, c in found if (p, c) != (people[row], cameras[row]))
                    == people[row]
                )

            with ThreadPoolExecutor(3) as pool:
                hits = list(pool.map(is_hit, range(len(queries))))
    member = queries.codes("identity")
    sums = {"rank1": np.bincount(member, hits).tolist()}
    totals = IdentityTotals(queries.distinct("identity"), np.bincount(member).tolist(), sums)
    return {
        "dim": gallery.config.dim,
        "rank1": float(np.mean(hits)),
        "intervals": totals.intervals(),
    }


if __name__ == "__main__":
    typer.run(main)
