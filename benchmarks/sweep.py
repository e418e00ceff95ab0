"""A sweep with early stopping, against the same trials run to their end."""

from pathlib import Path

import typer

from benchmarks.study import Study, print_table
from cityguard_ray.cli import output
from cityguard_ray.sweeps.job import sweep
from cityguard_ray.sweeps.space import load_space
from cityguard_ray.training.config import load_config

SPACE = Path(__file__).with_name("sweep.yaml")


def main(data: Path, out: Path) -> None:
    def search(early_stopping: bool) -> dict:
        space = load_space(SPACE, {"early_stopping": early_stopping})
        config = load_config(space.options.recipe, overrides=space.fixed())
        with output.progress() as on_progress:
            found = sweep(
                [data], out / "sweep", config, space, resume=True, on_progress=on_progress
            )
        return {name: found[name] for name in ("trials", "epochs", "pareto", "people")}

    study = Study(out)
    early = study.result("early stopping", lambda: search(True))
    full = study.result("to the end", lambda: search(False))  # Continues the stopped trials.
    print_table(
        ["trial", *full["trials"][0]["settings"], "epochs with early stopping", "mAP at the end"],
        (
            [late["trial"], *late["settings"].values(), soon["epochs"], f"{100 * late['mAP']:.1f}"]
            for soon, late in zip(early["trials"], full["trials"], strict=True)
        ),
    )
    print_table(
        ["", "epochs", "best mAP"],
        (
            [name, s["epochs"]["run"], f"{100 * max(t.get('mAP', 0) for t in s['trials']):.1f}"]
            for name, s in (("early stopping", early), ("to the end", full))
        ),
    )


if __name__ == "__main__":
    typer.run(main)
