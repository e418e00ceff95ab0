"""Implement `cityguard gallery`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.galleries import flows, rights, upkeep
from cityguard_ray.cli.options import (
    Address,
    Cameras,
    GalleryPath,
    Json,
    Levels,
    ModelPath,
)
from cityguard_ray.cli.video import DataOrVideo, VideoFlags, with_video_flags
from cityguard_ray.errors import InputError, some_of

if TYPE_CHECKING:
    from cityguard_ray.data.embeddings import Embeddings
    from cityguard_ray.data.manifest import Manifest
    from cityguard_ray.library.gallery import Gallery

app = Typer(help="Store noised vectors, count flows and read the audit log.", no_args_is_help=True)
app.add_typer(upkeep.app)
app.add_typer(rights.app)
app.add_typer(flows.app)


@app.command()
def create(
    gallery: GalleryPath,
    model: ModelPath,
    epsilon: Annotated[float | None, Option(help="ε for each track's vector.")] = None,
    mechanism: Literal["privunit", "gaussian", "none"] = "privunit",
    delta: Annotated[float, Option(help="δ, for the Gaussian mechanism.")] = 1e-5,
    dim: Annotated[
        int | None, Option(help="Default: the best for this ε on held-out people.")
    ] = None,
    shards: int = 2,
    index: Annotated[upkeep.Index, Option(help="How shards search. auto goes by size.")] = "auto",
    store: upkeep.Store = None,
    video_url: upkeep.VideoUrl = None,
    query_epsilon: Annotated[float | None, Option(help="Noise and charge each query too.")] = None,
    track_budget: Annotated[float | None, Option(help="ε per track (default: --epsilon).")] = None,
    flow_budget: Annotated[float, Option(help="ε for the flow counts of any one time.")] = 10.0,
    gallery_budget: Annotated[
        float | None, Option(help="ε for all noised queries and embeddings together.")
    ] = None,
    retention_days: Annotated[float | None, Option(help="Erase records older than this.")] = None,
    cameras: Cameras = None,
    log_results: Annotated[bool, Option(help=upkeep.LOG_RESULTS)] = False,
    seal: Annotated[bool, Option(help="Encrypt the records with the gallery's secret.")] = True,
    as_json: Json = False,
) -> None:
    """Make an empty gallery for one model and one privacy policy."""
    from cityguard_ray.gallery.config import Policy
    from cityguard_ray.gallery.info import gallery_info

    policy = Policy.checked(
        mechanism=mechanism,
        epsilon=epsilon,
        delta=delta,
        query_epsilon=query_epsilon,
        track_budget=track_budget,
        flow_budget=flow_budget,
        gallery_budget=gallery_budget,
        retention_days=retention_days,
        shards=shards,
        index=index,
        video_url=video_url,
        log_results=log_results,
    )
    from cityguard_ray.library.gallery import create_gallery

    made = create_gallery(
        gallery, model, policy, dim=dim, store_url=store, cameras=cameras, sealed=seal
    )
    info, key = gallery_info(made), str(made.recovery_key)
    if as_json:
        return output.print_json(info | {"recovery_key": key})
    upkeep.show_info(info, as_json)
    return output.say("\n" + upkeep.about_recovery_key(key))


@app.command()
@with_video_flags
def add(
    gallery: GalleryPath,
    data: DataOrVideo,
    video: VideoFlags,
    split: Annotated[
        str | None,
        Option(help="train, query, gallery or all. Default: gallery, if the data has it."),
    ] = None,
    skip_refused: Annotated[
        bool, Option("--skip-refused", help="Go on without tracks that are refused.")
    ] = False,
    workers: Annotated[int | None, Option(min=1, help="Ray Data workers that encode.")] = None,
    cameras: Cameras = None,
    levels: Levels = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Encode, noise and store tracks, from recordings, crops or a Parquet file of embeddings.

    Safe to run again, and while the service runs.
    """
    from cityguard_ray.gallery.upkeep.changes import clean_up
    from cityguard_ray.ingest.recordings import find_recordings
    from cityguard_ray.library.gallery import Gallery

    clean_up(opened := Gallery.open(gallery))
    if recordings := find_recordings(data, video.options()):
        output.note(recordings.understood)

    from cityguard_ray.data.embeddings import Embeddings
    from cityguard_ray.ingest import add as ingest
    from cityguard_ray.ingest.add_recordings import add_recordings
    from cityguard_ray.ingest.provision import open_encoder

    encoder = open_encoder(opened)
    if recordings and (levels or split not in (None, "all")):
        raise InputError("--split and --levels are not for recordings. Leave them out.")
    source = None if recordings else _chosen(ingest.load_source(data, cameras, levels), split)
    if cameras:
        _take_map(opened, cameras)
        encoder.adopt_map(opened.config.camera_map)
    with output.progress() as on_progress:
        how: dict[str, Any] = {"skip_refused": skip_refused, "on_progress": on_progress}
        where: dict[str, Any] = {"workers": workers, "address": address}
        if source is None:
            added = add_recordings(opened, encoder, recordings, **where, **how)
        elif isinstance(source, Embeddings):
            added = ingest.add_embeddings(opened, encoder.model, source, **how)
        else:
            added = ingest.add_data(opened, encoder, source, **where, **how)
    result = asdict(added)
    output.note_skipped(result["skipped"])
    output.warn(added.warnings)
    sentence = "Added {added} tracks; {duplicates} were there already.".format(**result)
    if added.gone:
        sentence += (
            f" {added.gone} were read before and are not stored: they were erased, expired, "
            "refused or lost in a restore."
        )
    if refused := result["refused"]:
        sentence += f" {len(refused)} were refused. The first: {refused[0]}"
    output.finish(result, as_json, sentence)


@app.command()
@with_video_flags
def watch(
    gallery: GalleryPath,
    sources: Annotated[
        str,
        Argument(
            help="A recorder's folder, or a table with camera and source: a folder or an RTSP URL.",
            metavar="SOURCES",
        ),
    ],
    video: VideoFlags,
    workers: Annotated[
        int | None, Option(min=1, help="Ray actors that share the cameras. Default: one a core.")
    ] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Keep adding the passages of recorders' folders and RTSP streams, until it is stopped."""
    from cityguard_ray.ingest.watching.sources import read_sources
    from cityguard_ray.library.gallery import Gallery

    opened = Gallery.open(gallery)
    read_sources(sources, options := video.options())

    from cityguard_ray.ingest.watching import job

    with output.progress() as on_progress:
        added = job.watch(
            opened, sources, options, workers=workers, address=address, on_progress=on_progress
        )
    result = {"added": added.added, "duplicates": added.duplicates}
    output.finish(result, as_json, f"Stopped, after adding {added.added} tracks.")


@app.command()
def info(gallery: GalleryPath, as_json: Json = False) -> None:
    """Show what a gallery holds, and what it guarantees."""
    from cityguard_ray.gallery.info import gallery_info
    from cityguard_ray.library.gallery import Gallery

    upkeep.show_info(gallery_info(Gallery.open(gallery)), as_json)


def _chosen(source: "Manifest | Embeddings", split: str | None) -> "Manifest | Embeddings":
    from cityguard_ray.data.embeddings import Embeddings
    from cityguard_ray.ingest.add import chosen_rows

    everything = source.manifest if isinstance(source, Embeddings) else source
    if len(rows := chosen_rows(everything, split)) < len(everything):
        output.note(
            f"Adding the {split or 'gallery'} split: {len(rows)} of {len(everything)} images."
        )
    return source.take(rows)


def _take_map(gallery: "Gallery", file: Path) -> None:
    """A map that lacks some of the gallery's cameras is more likely a part than a change."""
    from cityguard_ray.data.cameras import read_camera_map

    given, own = read_camera_map(file), gallery.config.camera_map
    if lacking := sorted(own.cameras.keys() - given.cameras.keys()) if own else []:
        output.note(
            f"Warning: The gallery keeps its own camera map, because {file} lacks "
            f"{some_of(lacking)}. To replace it, use `cityguard gallery configure --cameras`."
        )
    elif given != own:
        gallery.configured(camera_map=given)
        output.note(f"{file} is now the gallery's camera map.")
