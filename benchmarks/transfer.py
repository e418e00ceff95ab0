"""One model on data sets that it has never seen, before and after `adapt --epochs 0`."""

from pathlib import Path

import typer

from benchmarks.adaptation.accuracy import Experiment
from benchmarks.study import Study, print_table


def main(model: Path, out: Path, targets: list[Path]) -> None:
    def row(site: Experiment) -> list[str]:
        scores = (site.scores(name) for name in ("ready", "linear"))
        return [site.data.name, *(f"{100 * s['rank1']:.1f} / {100 * s['mAP']:.1f}" for s in scores)]

    sites = (Experiment(Study(out), model, target) for target in targets)
    print_table(["Rank-1 / mAP", "as trained", "adapted"], map(row, sites))


if __name__ == "__main__":
    typer.run(main)
