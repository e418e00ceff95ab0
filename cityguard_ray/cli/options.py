"""Several commands share these arguments and options."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from cityguard_ray.errors import InputError
from cityguard_ray.runtime import storage
from cityguard_ray.runtime.storage import Location


class Outputs(list[str]):
    """As a context's `obj`, this fetches nothing, and notes where the command would write."""


def _staged(stage: Callable[[str], object], writes: bool = False) -> dict[str, Any]:
    """Return the keywords of a path parameter, which may be a URI.

    `stage` runs before the command, and so before it has spent seconds on importing torch.
    """

    def staged(context: Context, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [staged(context, each) for each in value]
        if value is not None and not isinstance(context.obj, Outputs):
            return stage(value)
        if value is not None and writes:
            context.obj.append(value)
        return value

    return {"parser": path, "callback": staged}


def path(text: str) -> str:
    """`Path` would take the second slash out of a URI. The help shows this function's name."""
    return str(text)


def _gallery(context: Context, text: str) -> str:
    if isinstance(context.obj, Outputs):
        context.obj.append(text)
    return text


def _existing(name: str, data: bool = False) -> Location:
    if not (location := storage.locate(name, data=data)).fetch().exists():
        raise InputError(f"{name} does not exist. Check the path.")
    return location


def _model(name: str) -> Path:
    from cityguard_ray.model.backbones.public import require_path_or_name

    require_path_or_name(local := storage.fetch(name), "model folder")
    return local


# These give a local `Path`, and the others a `Location`.
READS, READS_MODEL = _staged(lambda name: _existing(name).path), _staged(_model)
READS_RUN, READS_DATA = _staged(_existing), _staged(lambda name: _existing(name, data=True))
WRITES = _staged(storage.for_output, writes=True)

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
Data = Annotated[
    Location, Argument(help="A folder of crops, or a manifest.", metavar="DATA", **READS_DATA)
]
DataSets = Annotated[
    list[Location], Argument(help="One or more data sets.", metavar="DATA...", **READS_DATA)
]
StartFrom = Annotated[
    Path | None, Option("--from", help="A model to start from, or a listed name.", **READS_MODEL)
]
GalleryPath = Annotated[
    str, Argument(help="The gallery's folder or URI.", metavar="GALLERY", callback=_gallery)
]
ModelPath = Annotated[
    Path, Option("--model", help="A model folder, or the run that holds one.", **READS_MODEL)
]
Cameras = Annotated[
    Path | None, Option(help="The camera map, if not cameras.csv beside the data.", **READS)
]
Recipe = Annotated[str | None, Option(help="accurate, cpu, demo, paper, private, ….")]
Config = Annotated[
    Path | None, Option(help="A YAML file of settings, applied over the recipe.", **READS)
]
Overrides = Annotated[
    list[str] | None, Option("--set", help="One setting, as a.b=value. Repeatable.")
]
LogTo = Annotated[
    Literal["mlflow", "wandb"] | None, Option(help="Also log the settings and scores there.")
]
Seed = Annotated[int | None, Option(help="Seeds everything except privacy noise.")]
Address = Annotated[str | None, Option(envvar="RAY_ADDRESS", help="A Ray cluster to join.")]
Levels = Annotated[
    str | None,
    Option(
        help="What each level of DATA's folders is, such as camera/identity. The words are split, "
        "camera, identity, track, class and ignore."
    ),
]

Zone = Annotated[
    str | None, Option(help="The time zone of starts that have none, such as Europe/Berlin.")
]
Pattern = Annotated[
    str | None,
    Option(help="How a recorder's paths hold the start, such as {camera}/%Y-%m-%d/%H%M%S.mp4."),
]

# These fill the fields of the same names in `data.readers.boxes.BoxOptions`.
BoxFormat = Annotated[
    Literal["mot", "supervision", "ultralytics", "kitti", "aicity"] | None,
    Option(help="The format of --boxes, if it is not recognised. CVAT's export is mot."),
]
PersonClass = Annotated[
    list[str] | None,
    Option(help="A class of --boxes that is people, by name or number. Repeatable."),
]
ClassColumn = Annotated[
    str | None,
    Option(help="The column of --boxes that holds the class: its name, its number, or none."),
]
SixthColumn = Annotated[
    Literal["confidence", "track"] | None,
    Option(help="What the last of six columns is, in Ultralytics' labels."),
]
FirstFrame = Annotated[
    int | None, Option(min=0, help="The number that --boxes gives to the recording's first frame.")
]
BoxSource = Annotated[
    str | None,
    Option(help="This recording's name or camera, if --boxes holds the boxes of several."),
]
BoxFrameSize = Annotated[
    str | None,
    Option(
        metavar="WIDTHxHEIGHT",
        help="The size of the frames that --boxes was made on, such as DeepStream's muxer's.",
    ),
]
