"""Implement `cityguard adapt` and `link`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cityguard_ray.cli import output
from cityguard_ray.cli.models import long_jobs
from cityguard_ray.cli.options import (
    READS_MODEL,
    WRITES,
    Address,
    Cameras,
    Config,
    Data,
    Json,
    Levels,
    ModelPath,
    Overrides,
    Overwrite,
    Seed,
)
from cityguard_ray.cli.video import DataOrVideo, VideoFlags, with_video_flags
from cityguard_ray.files import require_free, require_output_file
from cityguard_ray.runtime.storage import Location

if TYPE_CHECKING:
    from cityguard_ray.adaptation.summary import Summary


@with_video_flags
def adapt(
    data: DataOrVideo,
    out: Annotated[Location, Option(help="The new model folder.", **WRITES)],
    video: VideoFlags,
    model: Annotated[
        Path | None,
        Option(help="A model folder or a listed name (default: intel-0287).", **READS_MODEL),
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Of self-training (default: 8). 0 is the linear fit alone.")
    ] = None,
    split: Annotated[
        str | None, Option(help="train, query, gallery or all. Default: train, if the data has it.")
    ] = None,
    show_pairs: Annotated[
        Location | None, Option(help="Write a page of sampled pairs, which shows people.", **WRITES)
    ] = None,
    recipe: Annotated[str | None, Option(help="demo, cpu (default) or accurate.")] = None,
    config: Config = None,
    overrides: Overrides = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers, one per GPU.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the last epoch.")] = False,
    cameras: Cameras = None,
    levels: Levels = None,
    seed: Seed = None,
    address: Address = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the page of pairs.")] = False,
    as_json: Json = False,
) -> None:
    """Fit a model to a site's tracks, without identity labels."""
    from cityguard_ray.ingest.recordings import find_recordings

    long_jobs.check_arguments("adaptation", recipe, config, overrides)
    if not resume:
        require_free(out)
    if show_pairs:
        require_output_file(show_pairs, overwrite)
    find_recordings(data, options := video.options())

    from cityguard_ray.adaptation import job
    from cityguard_ray.adaptation.config import load_adapt_config
    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.inference.importing import start_folder
    from cityguard_ray.ingest.tracked import load_tracks
    from cityguard_ray.model.backbones.public import DEFAULT_START
    from cityguard_ray.reports.adaptation import write_adaptation_report, write_pairs_sheet
    from cityguard_ray.settings import parse_overrides

    changes = parse_overrides(overrides or [], epochs=epochs, workers=workers, seed=seed)
    settings = load_adapt_config(recipe, config, changes)
    start = start_folder(model or DEFAULT_START)
    with output.progress() as on_progress:
        job.output_folders(out, resume)  # Refuse before the tracking, which may be long.
        manifest = load_tracks(
            data,
            options,
            Encoder(start, settings.encoder_device),
            cameras=cameras,
            levels=levels,
            fold=settings.fold,
            on_progress=on_progress,
        )
        result = job.adapt(
            manifest,
            start,
            out,
            settings,
            split=split,
            resume=resume,
            address=address,
            on_progress=on_progress,
        )
    (report := out.at(write_adaptation_report(result.model))).upload()
    if show_pairs and result.samples:
        write_pairs_sheet(*result.samples, show_pairs.path)
        show_pairs.upload()
    elif show_pairs:
        output.note("The model was finished before, and its pairs were not kept: no page of pairs.")
    summary = result.summary.model_dump(mode="json", exclude={"scores_before", "scores_after"})
    output.note_skipped(summary["skipped"])
    if not as_json:
        _show(result.summary)
    kept = [decision.step for decision in result.summary.steps if decision.kept]
    output.finish(
        {"model": out.absolute(), "seconds": result.seconds, "report": report, "kept": kept}
        | {"threshold": result.summary.scores_after is not None, **summary},
        as_json,
        f"Adapted in {result.seconds:.0f} s. The model is {out}, and its report is {report}.",
    )


def link(
    data: Data,
    model: ModelPath,
    out: Annotated[Location, Option(help="A new manifest, as CSV or Parquet.", **WRITES)],
    cameras: Cameras = None,
    levels: Levels = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Give each person one number across cameras. The result has no privacy guarantee."""
    from cityguard_ray.data.writing import require_manifest_file, write_manifest

    require_manifest_file(out, overwrite)
    from cityguard_ray.adaptation import linking
    from cityguard_ray.data.load import load_data

    with output.progress() as on_progress:
        linked = linking.link(
            load_data(data, cameras, levels=levels), model, on_progress=on_progress
        )
    write_manifest(linked.manifest, out, overwrite=overwrite)
    skipped = [asdict(entry) for entry in linked.manifest.skipped]
    output.note_skipped(skipped)
    output.finish(
        {"manifest": out, "tracks": linked.tracks, "people": linked.people, "skipped": skipped},
        as_json,
        f"Linked {linked.tracks} tracks into {linked.people} people in {out}. "
        "The file follows people across cameras, and no noise protects it.",
    )


def _show(summary: "Summary") -> None:
    from cityguard_ray.model.site import NOTICE

    rows = (
        [each.step, "yes" if each.kept else "no"]
        + (
            [f"{each.check.before:.3f}", f"{each.check.after:.3f}"]
            if each.check
            else ["too few pairs", ""]
        )
        for each in summary.steps
    )
    title = f"{summary.tracks} tracks, {summary.pairs} pairs"
    output.table(["step", "kept", "check without it", "check with it"], rows, title)
    output.say("\n".join([*summary.notes, NOTICE]))
