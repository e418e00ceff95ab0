"""A trained model under attack, before and after it is trained further against attacks."""

from pathlib import Path

import typer

from benchmarks.study import Study, print_table, with_interval
from cityguard_ray.training.config import load_config

ATTACKS = ("pgd:2", "pgd:4")


def main(data: Path, model: Path, out: Path, queries: int = 200) -> None:
    study = Study(out)
    hardened = study.model("hardened", data, load_config("hardened"), start_from=model)

    def row(name: str, folder: Path) -> list[str]:
        found = study.score(name, folder, data, conditions=ATTACKS, max_attacked=queries)
        return [name, *(with_interval(each, "mAP") for each in found["conditions"].values())]

    print_table(
        ["model", "clean mAP", "PGD-20 at 2/255", "PGD-20 at 4/255"],
        (row(*each) for each in (("hardened", hardened), ("start", model))),
    )


if __name__ == "__main__":
    typer.run(main)
