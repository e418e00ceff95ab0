"""One model on data sets that it has never seen."""

from pathlib import Path

import typer

from benchmarks.study import Study, print_table, with_interval


def main(model: Path, out: Path, targets: list[Path]) -> None:
    scores = {t.name: Study(out).score(t.name, model, t, zero_shot=True) for t in targets}
    print_table(
        ["data set", "queries", "gallery", "Rank-1", "mAP"],
        (
            [name, s["queries"], s["gallery"], with_interval(s, "rank1"), with_interval(s, "mAP")]
            for name, s in scores.items()
        ),
    )


if __name__ == "__main__":
    typer.run(main)
