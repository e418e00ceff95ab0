"""`cityguard data`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import Cameras, Config, Data, Json, Overrides, Seed

app = Typer(help="Look at a data set, or make a synthetic one.", no_args_is_help=True)


@app.command()
def inspect(data: Data, cameras: Cameras = None, as_json: Json = False) -> None:
    """Show the layout and the splits, and try every image."""
    from cityguard_ray.data.load import load_data
    from cityguard_ray.data.pixels import drop_unreadable
    from cityguard_ray.data.summary import summarise

    with output.progress() as on_progress:
        summary = summarise(drop_unreadable(load_data(data, cameras), on_progress))
    if as_json:
        return output.print_json(summary)
    rows = ([name, *counts.values()] for name, counts in summary["splits"].items())
    title = f"Layout: {summary['layout']}; mapped cameras: {summary['mapped_cameras']}"
    output.table(["split", "images", "identities", "cameras", "tracks"], rows, title)
    output.note_skipped(summary["skipped"])
    for note in summary["notes"]:
        output.say(note)
    return None


@app.command()
def synth(
    folder: Annotated[Path, Argument(help="A new folder.")],
    people: Annotated[int | None, Option(help="How many people walk (default: 400).")] = None,
    config: Config = None,
    overrides: Overrides = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Draw a synthetic city, with tracks, clock times and a camera map."""
    from cityguard_ray.data.synth.city import CityConfig, synthesize
    from cityguard_ray.settings import parse_overrides, read_yaml

    flags = parse_overrides(overrides or [], people=people, seed=seed)
    city = CityConfig.from_layers(read_yaml(config) if config else {}, flags)
    with output.progress() as on_progress:
        images = synthesize(folder, city, on_progress)
    result = {"folder": folder, "images": images, "people": city.people, "cameras": city.cameras}
    output.finish(result, as_json, f"Drew {images} images of {city.people} people in {folder}.")
