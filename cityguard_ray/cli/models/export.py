"""Implement `cityguard export`."""

from typing import Annotated

from typer import Argument, Option

from cityguard_ray.cli import output
from cityguard_ray.cli.options import READS_DATA, WRITES, Json
from cityguard_ray.errors import with_flags
from cityguard_ray.runtime.storage import Location


def export(
    model: Annotated[
        Location, Argument(help="A model folder, a run or a gallery.", metavar="MODEL", **WRITES)
    ],
    data: Annotated[
        Location | None,
        Option(help="Crops to calibrate and check on (default: the run's own).", **READS_DATA),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Export again, where that was done before.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write ONNX in float32 and int8. Later commands use the fastest that is accurate."""
    from cityguard_ray.inference.export import export_model
    from cityguard_ray.inference.runtimes import onnx_file, read_exported
    from cityguard_ray.model.folder import load_model

    loaded = load_model(model.path)
    assert loaded.folder is not None
    exported = None if overwrite or data else read_exported(loaded)
    if exported is None:
        with output.progress() as on_progress:
            exported = export_model(model, data, overwrite=overwrite, on_progress=on_progress)
    files = {
        c.runtime: model.at(onnx_file(loaded.folder, c.runtime))
        for c in exported.checks
        if c.sha256
    }
    chosen = exported.passing()[0].runtime
    if as_json:
        return output.print_json({"files": files, "runtime": chosen, **exported.model_dump()})
    rows = (
        [
            check.runtime,
            f"{check.images_per_second:.0f}",
            f"{check.mean_cosine:.4f}",
            None if check.mAP is None else f"{check.mAP:.1%}",
            files.get(check.runtime),
        ]
        for check in exported.checks
    )
    title = f"Checked on {exported.checked_images} images"
    output.table(["runtime", "images/s", "cosine to PyTorch", "mAP", "file"], rows, title)
    for check in exported.checks:
        if check.refusal:
            output.say(f"{check.runtime} is not used: {with_flags(check.refusal)}")
    return output.say(f"On a CPU this model runs as {chosen}.")
