"""`cityguard train`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from cityguard_ray.cli import output
from cityguard_ray.cli.models import long_jobs
from cityguard_ray.cli.options import (
    WRITES,
    Address,
    Cameras,
    Config,
    DataSets,
    Json,
    Levels,
    LogTo,
    Overrides,
    Recipe,
    Seed,
    StartFrom,
)
from cityguard_ray.errors import CityGuardError, with_flags
from cityguard_ray.runtime.storage import Location


def train(
    data: DataSets,
    out: Annotated[
        Location, Option(help="The run's folder. The model goes to OUT/model.", **WRITES)
    ],
    recipe: Recipe = None,
    config: Config = None,
    overrides: Overrides = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers, one per GPU.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the last epoch.")] = False,
    start_from: StartFrom = None,
    export: Annotated[bool, Option(help="End with `export`, for faster inference.")] = True,
    cameras: Cameras = None,
    levels: Levels = None,
    log_to: LogTo = None,
    seed: Seed = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Train a matcher on labelled crops."""
    long_jobs.check_arguments("training", recipe, config, overrides)
    long_jobs.require_new(out, "run", resume)

    from cityguard_ray.inference import runtimes
    from cityguard_ray.inference.export import export_model
    from cityguard_ray.model.folder import load_model
    from cityguard_ray.settings import parse_overrides
    from cityguard_ray.training.config import default_config, load_config
    from cityguard_ray.training.runs import job
    from cityguard_ray.training.runs.run_folder import RunFolder

    changes = parse_overrides(overrides or [], workers=workers, seed=seed)
    run = RunFolder(out)
    with output.progress() as on_progress:
        if recipe or config:
            settings = load_config(recipe, config, changes)
        elif run.started:
            settings = run.config().updated(changes)
        else:
            settings = default_config(changes, start_from is not None, on_progress)
        result = job.train(
            data,
            out,
            settings,
            cameras=cameras,
            levels=levels,
            start_from=long_jobs.start_of(start_from, out.path / "run.json"),
            log_to=log_to,
            resume=resume,
            address=address,
            on_progress=on_progress,
        )
        model = out.at(result.model)
        if export and not (result.model / runtimes.RECORD).exists():
            try:
                export_model(model, overwrite=True, on_progress=on_progress)
            except CityGuardError as error:  # The model is whole, and runs in PyTorch.
                output.note(with_flags(str(error)))
    if not load_model(result.model).card.scores:
        output.note(
            "The model has no match threshold, since no held-out person had a true match or "
            "training was by private SGD. `cityguard adapt` fits one without labels."
        )
    summary = asdict(result)
    output.note_skipped(summary["skipped"])
    output.finish(summary, as_json, f"Trained in {result.seconds:.0f} s. The model is {model}.")
