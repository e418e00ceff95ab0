"""Implement `cityguard data`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import (
    WRITES,
    Cameras,
    Config,
    Data,
    Json,
    Levels,
    Overrides,
    Overwrite,
    Pattern,
    Seed,
    Zone,
)
from cityguard_ray.errors import InputError
from cityguard_ray.runtime.storage import Location

if TYPE_CHECKING:
    from cityguard_ray.ingest.recordings import Recordings

app = Typer(help="Look at a data set, or make a synthetic one.", no_args_is_help=True)


@app.command()
def inspect(
    data: Data,
    cameras: Cameras = None,
    levels: Levels = None,
    out: Annotated[
        Location | None,
        Option(help="Save the data as a CSV or Parquet manifest.", **WRITES),
    ] = None,
    overwrite: Overwrite = False,
    zone: Zone = None,
    pattern: Pattern = None,
    as_json: Json = False,
) -> None:
    """Show how crops or recordings are understood, and try every file."""
    from cityguard_ray.data.imaging.pixels import drop_unreadable
    from cityguard_ray.data.load import read_data
    from cityguard_ray.data.summary import explain, lost_in_a_manifest
    from cityguard_ray.data.writing import require_manifest_file, write_manifest
    from cityguard_ray.ingest.recordings import VideoOptions, find_recordings

    if out:
        require_manifest_file(out, overwrite)
    if not levels and (found := find_recordings(data, VideoOptions(zone=zone, pattern=pattern))):
        if out:
            raise InputError(f"{data} holds recordings. `cityguard track` writes their manifest.")
        return _inspect_recordings(found, as_json)
    reading = read_data(data, cameras, levels=levels)
    with output.progress() as on_progress:
        manifest = drop_unreadable(reading.manifest, on_progress)
    summary = explain(replace(reading, manifest=manifest))
    if out:
        write_manifest(manifest, out, overwrite=overwrite)
        summary |= {"out": out, "notes": summary["notes"] + lost_in_a_manifest(manifest)}
    if as_json:
        return output.print_json(summary)
    rows = ([name, *counts.values()] for name, counts in summary["splits"].items())
    title = f"Layout: {summary['layout']}; mapped cameras: {summary['mapped_cameras']}"
    output.table(["split", "images", "identities", "cameras", "tracks"], rows, title)
    if found := summary["levels"]:
        output.say(f"Folders under {summary['root']} (--levels overrides this):")
        rows = (
            [number, level["meaning"], level["names"], ", ".join(level["examples"])]
            for number, level in enumerate(found, start=1)
        )
        output.table(["level", "read as", "names", "such as"], rows)
    output.note_skipped(summary["skipped"])
    for note in summary["notes"]:
        output.say(note)
    return output.say(f"Saved {len(manifest)} rows in {out}.") if out else None


def _inspect_recordings(found: "Recordings", as_json: bool) -> None:
    from cityguard_ray.ingest.recordings.inspection import inspect_recordings

    with output.progress() as on_progress:
        summary = inspect_recordings(found, on_progress)
    if as_json:
        return output.print_json(summary)
    output.say(found.understood)
    headers = ["camera", "files", "hours", "from", "until", "gaps", "overlaps", "such as"]
    output.table(headers, (list(camera.values()) for camera in summary["cameras"]))
    output.note_skipped(summary["skipped"])
    return output.warn(summary["warnings"])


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
