"""`python -m benchmarks.adaptation MODEL OUT DATA...` prints the tables on adapting."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.adaptation import accuracy, scale, searches
from benchmarks.adaptation.accuracy import Experiment
from benchmarks.study import Study

PARTS = ("accuracy", "half", "labelled", "privacy", "link", "searches", "grey", "impostors")
PARTS += ("accurate", "scale")


def main(
    model: Path,
    out: Path,
    data: list[Path],
    part: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(PARTS)}.")] = None,
) -> None:
    """`impostors` runs on the first DATA, and `accurate` on the last."""
    study = Study(out)
    sites = [Experiment(study, model, each) for each in data]
    runs = {
        "accuracy": lambda: accuracy.gains(sites),
        "half": lambda: accuracy.one_camera_people(sites),
        "labelled": lambda: accuracy.from_a_trained_start(sites),
        "privacy": lambda: accuracy.smallest_epsilons(sites),
        "link": lambda: accuracy.linking(sites),
        "searches": lambda: searches.by_day(sites),
        "grey": lambda: searches.at_night(sites),
        "impostors": lambda: searches.among_impostors(sites[0]),
        "accurate": lambda: accuracy.timed_command(sites[-1]),
        "scale": lambda: scale.linear_fit(study, model),
    }
    for name in part or PARTS:
        runs[name]()


if __name__ == "__main__":
    typer.run(main)
