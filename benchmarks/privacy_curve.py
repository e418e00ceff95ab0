"""The smallest ε that keeps 90% of the noise-free Rank-1, for single images and pooled tracks.

A data set without tracks gets one per person and camera in its gallery.
"""

from functools import partial
from pathlib import Path

import typer

import cityguard_ray as cityguard
from benchmarks.study import Study, print_table
from cityguard_ray.evaluation import privacy_curve
from cityguard_ray.evaluation.retrieval import scored_rows
from cityguard_ray.reports import plots

EPSILONS = (5, 10, 20, 50, 100, 200, 500, 1000, 2000)


def main(data: Path, model: Path, out: Path) -> None:
    encoder = cityguard.Encoder(cityguard.load_model(model))
    manifest, features = encoder.raw(scored_rows(cityguard.load_data(data)))
    if not manifest.distinct("track"):
        manifest = manifest.with_text("track", manifest.text("split") + manifest.text("identity"))
    rows = []
    for unit, pooled in (("images", False), ("tracks", True)):
        embeddings = encoder.from_raw(manifest, features, pooled)
        measure = partial(privacy_curve.measure, encoder.model, embeddings, EPSILONS, draws=2)
        result = Study(out).result(unit, measure)
        plots.save(plots.privacy_curve(result), out / f"{unit}.png")
        smallest = (
            s and "{epsilon:g} (d = {dim})".format(**s) for s in result["smallest"].values()
        )
        rows.append([unit, f"{100 * result['clean']['rank1']:.1f}", *smallest])
    print_table(["released", "noise-free Rank-1", "PrivUnit's ε", "Gaussian ε"], rows)


if __name__ == "__main__":
    typer.run(main)
