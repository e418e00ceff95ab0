"""`cityguard model`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Json

app = Typer(help="List public models, and import one.", no_args_is_help=True)


@app.command("import")
def import_(
    source: Path,
    out: Annotated[Path, Option()],
    architecture: Annotated[str, Option()],
    as_json: Json = False,
) -> None:
    """Make a model folder from a checkpoint."""
    from cityguard_ray.model.folder import save_model
    from cityguard_ray.model.importing.checkpoint import from_checkpoint

    model = save_model(from_checkpoint(source, architecture), out)
    output.finish({"model": out, "dim": model.network.dim}, as_json, f"Wrote {out}.")
