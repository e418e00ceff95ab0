"""Whether federating pays. An interrupted run goes on where it stopped."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.federation import subsets, tables
from benchmarks.federation.frozen import Memory, remembering
from benchmarks.federation.runs import Runs
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.folder import load_model
from cityguard_ray.settings import parse_overrides

TABLES = ("settings", "members", "methods")


def main(
    out: Path,
    start: Annotated[Path, typer.Argument(help="The OSNet that every run starts from.")],
    data: Annotated[list[Path], typer.Argument(help="Four labelled data sets.")],
    table: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(TABLES)}.")] = None,
    variant: Annotated[list[str] | None, typer.Option(help="Rows of `methods`.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", help="Needs a new OUT.")] = None,
    only_read: Annotated[bool, typer.Option(help="Print what is finished so far.")] = False,
) -> None:
    if unknown := set(table or ()) - set(TABLES):
        raise typer.BadParameter(f"There is no table {min(unknown)!r}.")
    keep_freed_memory()
    sites = [subsets.derived(each, out / "data", subsets.thinned) for each in data]
    runs = Runs(out, load_model(start), parse_overrides(overrides or []), only_read)
    with remembering(load_model(start).network.backbone.trunk, Memory(), Memory()):
        methods = partial(tables.methods, variants=variant or list(tables.VARIANTS))
        run = {"settings": tables.settings, "members": tables.members, "methods": methods}
        for name in table or TABLES:
            run[name](runs, sites)


if __name__ == "__main__":
    typer.run(main)
