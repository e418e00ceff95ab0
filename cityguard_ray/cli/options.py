"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
Data = Annotated[Path, Argument(help="A folder of crops, or a manifest.", metavar="DATA")]
GalleryPath = Annotated[Path, Argument(help="The gallery's folder.", metavar="GALLERY")]
ModelPath = Annotated[Path, Option("--model", help="A model folder, or the run that holds one.")]
Cameras = Annotated[Path | None, Option(help="The camera map, if not cameras.csv beside the data.")]
Recipe = Annotated[str | None, Option(help="demo, cpu, paper, private, … (default: cpu).")]
Config = Annotated[Path | None, Option(help="A YAML file of settings, applied over the recipe.")]
Overrides = Annotated[
    list[str] | None, Option("--set", help="One setting, as a.b=value. Repeatable.")
]
Seed = Annotated[int | None, Option(help="Seeds everything except privacy noise.")]
Address = Annotated[str | None, Option(envvar="RAY_ADDRESS", help="A Ray cluster to join.")]
