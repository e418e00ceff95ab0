"""What each of the paper's parts adds, by a Ray Tune sweep on held-out training people."""

from pathlib import Path

import typer

import cityguard_ray as cityguard
from benchmarks.federation import subsets
from benchmarks.study import print_table
from cityguard_ray.cli import output


def main(data: Path, out: Path) -> None:
    space = cityguard.load_space(Path(__file__).with_name("sweep.yaml"))
    config = cityguard.load_config(space.options.recipe, overrides=space.fixed())
    thinned = subsets.derived(data, out / "data", subsets.thinned)
    with output.progress() as on_progress:
        found = cityguard.sweep(
            thinned, out / "sweep", config, space, resume=True, on_progress=on_progress
        )
    print_table(
        ["setting", "Rank-1", "mAP", "its standard deviation over the seeds"],
        (
            [row["settings"], *(f"{100 * row[name]:.1f}" for name in ("rank1", "mAP", "spread"))]
            for row in found["ranking"]
        ),
    )
    print_table(
        ["mechanism", "ε", "dimension", "mAP of the best setting"],
        (
            [r["mechanism"], r["epsilon"], r["dim"], f"{100 * r['mAP']:.1f}"]
            for r in found["release"]
        ),
    )


if __name__ == "__main__":
    typer.run(main)
