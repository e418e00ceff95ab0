"""Implement `cityguard embed`, `evaluate`, `compare` and `report`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from cityguard_ray.cli import output
from cityguard_ray.cli.options import (
    READS,
    READS_DATA,
    READS_RUN,
    WRITES,
    Cameras,
    Data,
    Json,
    Levels,
    ModelPath,
    Overwrite,
)
from cityguard_ray.cli.output import METRICS
from cityguard_ray.errors import InputError
from cityguard_ray.files import require_output_file
from cityguard_ray.runtime.storage import Location

Tracks = Annotated[bool, Option("--tracks", help="Pool each track's frames into one vector.")]
ZeroShot = Annotated[bool, Option("--zero-shot", help="No camera is one that the model knows.")]
GroupBy = Annotated[list[str] | None, Option(help="Compare the groups of this column. Repeatable.")]
Conditions = Annotated[
    list[str] | None,
    Option(
        "--under",
        help="fgsm, pgd, blur, jpeg, low-light or occlusion; pgd:2 attacks at 2/255. Repeatable.",
    ),
]
Device = Annotated[Literal["auto", "cpu", "gpu"], Option(help="auto takes a GPU if there is one.")]
Precision = Annotated[
    Literal["float32", "bfloat16", "float16", "auto"] | None,
    Option(help="Of the backbone (default: float32). auto is half precision on a GPU."),
]
BatchSize = Annotated[int | None, Option(help="Images at once (default: 32, or 128 on a GPU).")]


def embed(
    data: Data,
    model: ModelPath,
    out: Annotated[Location, Option(help="A Parquet file.", **WRITES)],
    tracks: Tracks = False,
    zero_shot: ZeroShot = False,
    cameras: Cameras = None,
    levels: Levels = None,
    device: Device = "auto",
    precision: Precision = None,
    batch_size: BatchSize = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write clean embeddings. They carry no noise, so guard them like the pictures."""
    from cityguard_ray.data.embeddings import write_embeddings
    from cityguard_ray.data.load import load_data
    from cityguard_ray.data.summary import whole_frame_warning

    started = time.monotonic()
    require_output_file(out, overwrite)
    manifest = load_data(data, cameras, levels=levels)
    if warning := whole_frame_warning(manifest):
        output.note(f"Warning: {warning}")

    from cityguard_ray.evaluation.assessment import is_foreign
    from cityguard_ray.inference.encoder import Encoder

    encoder = Encoder(model, device, precision=precision, batch_size=batch_size)
    zero_shot = zero_shot or is_foreign(manifest, encoder.model.card)
    with output.progress() as on_progress:
        readable, features = encoder.raw(manifest, zero_shot, on_progress)
    embeddings = encoder.from_raw(readable, features, tracks, zero_shot)
    write_embeddings(embeddings, out.path)
    out.upload()
    rows, dim = embeddings.vectors.shape
    skipped = [asdict(entry) for entry in readable.skipped]
    output.note_skipped(skipped)
    result = {"images": len(readable), "rows": rows, "dim": dim, "skipped": skipped}
    result |= {"runtime": encoder.runtime, "seconds": time.monotonic() - started}
    output.finish(result, as_json, f"Wrote {rows} embeddings of {dim} values to {out}.")


def evaluate(
    data: Annotated[
        Location | None, Argument(help="A labelled data set.", metavar="[DATA]", **READS_DATA)
    ] = None,
    model: Annotated[Path | None, Option(help="A model folder.", **READS)] = None,
    embeddings: Annotated[
        Path | None, Option(help="Score this Parquet file instead.", **READS)
    ] = None,
    rerank: Annotated[bool, Option("--rerank", help="k-reciprocal re-ranking.")] = False,
    open_set: Annotated[
        bool, Option("--open-set", help="Also search a noised gallery, for absent people too.")
    ] = False,
    epsilon: Annotated[
        float | None, Option(help="Of the open set's records (default: 50).")
    ] = None,
    mechanism: Annotated[
        Literal["privunit", "gaussian", "none"] | None,
        Option(help="Their noise (default: privunit)."),
    ] = None,
    dim: Annotated[int | None, Option(help="Their size (default: as a gallery chooses).")] = None,
    tracks: Tracks = False,
    transit: Annotated[bool, Option(help="Use the transit prior where there are times.")] = True,
    zero_shot: ZeroShot = False,
    group_by: GroupBy = None,
    conditions: Conditions = None,
    max_attacked: Annotated[int, Option(min=1, help="Queries to score for --under.")] = 1000,
    cameras: Cameras = None,
    levels: Levels = None,
    device: Device = "auto",
    precision: Precision = None,
    batch_size: BatchSize = None,
    out: Annotated[
        Location | None, Option(help="Save the result as JSON, for `compare`.", **WRITES)
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score a model, or embeddings, with Rank-k, mAP and mINP, or by the service's verdict."""
    if (data or model or conditions or dim) if embeddings else not (data and model):
        raise InputError("Give DATA and --model, or --embeddings without --under and --dim.")
    if out:
        require_output_file(out, overwrite)
    from cityguard_ray.evaluation.job import evaluate_embeddings, evaluate_model
    from cityguard_ray.inference.encoder import Encoder

    options: dict[str, Any] = {"tracks": tracks, "rerank": rerank, "group_by": group_by or ()}
    options |= {"open_set": open_set, "epsilon": epsilon, "mechanism": mechanism}
    if embeddings:
        result = evaluate_embeddings(embeddings, **options)
    elif data and model:
        with output.progress() as on_progress:
            result = evaluate_model(
                data,
                Encoder(model, device, precision=precision, batch_size=batch_size),
                **options,
                dim=dim,
                transit=transit,
                zero_shot=zero_shot,
                conditions=conditions or (),
                max_attacked=max_attacked,
                cameras=cameras,
                levels=levels,
                on_progress=on_progress,
            )
    if out:
        result.save(out, overwrite=overwrite)
    summary = result.as_dict()
    for part in (summary, summary["appearance_only"] or {}):
        part.pop("by_identity", None)
    output.note_skipped(summary["skipped"])
    if not summary["camera_filter"]:
        output.note("The data has one camera or none, so matches within a camera count.")
    output.print_json(summary) if as_json else _show(summary)


def compare(
    results: Annotated[
        list[Path], Argument(help="Files from `evaluate --out`, one per seed.", **READS)
    ],
    against: Annotated[
        list[Path], Option(help="The baseline's file. Repeat for each seed.", **READS)
    ],
    as_json: Json = False,
) -> None:
    """Show the paired difference between two models or settings, with its interval."""
    from cityguard_ray.evaluation import job

    differences = job.compare(results, against)
    if as_json:
        return output.print_json(differences)
    rows = (
        [
            METRICS[name],
            f"{d['value']:.1%}",
            f"{d['baseline']:.1%}",
            f"{d['difference']:+.1%}",
            "{:+.1%} to {:+.1%}".format(*d["interval"]),
            d["p_seeds"] and f"{d['p_seeds']:.2g}",
        ]
        for name, d in differences.items()
    )
    return output.table(["", "value", "baseline", "difference", "95% interval", "p (seeds)"], rows)


def report(
    runs: Annotated[
        list[Location], Argument(help="Runs, sweeps or models.", metavar="RUN...", **READS_RUN)
    ],
    out: Annotated[Location, Option(help="An HTML file.", **WRITES)],
    data: Annotated[
        Location | None, Option(help="Score on this, not on each run's own data.", **READS_DATA)
    ] = None,
    tracks: Tracks = False,
    group_by: GroupBy = None,
    conditions: Conditions = None,
    epsilon: Annotated[float, Option(help="Of the records in the open-set searches.")] = 50.0,
    show_people: Annotated[
        bool, Option("--show-people", help="Add ranked examples and saliency maps.")
    ] = False,
    cameras: Cameras = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained page that says whether a model is fit to deploy."""
    require_output_file(out, overwrite)
    from cityguard_ray.reports.page import write_report

    with output.progress() as on_progress:
        write_report(
            runs,
            out,
            data=data,
            tracks=tracks,
            group_by=group_by or (),
            conditions=conditions or (),
            epsilon=epsilon,
            show_people=show_people,
            cameras=cameras,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    output.finish({"report": out}, as_json, f"Wrote {out}.")


def _show(summary: dict[str, Any]) -> None:
    def row(name: str, scores: dict[str, float]) -> list[str]:
        return [name, *(f"{scores[metric]:.1%}" for metric in METRICS)]

    if "open_set" in summary:
        _show_open_set(summary["open_set"])
    rows = [
        row("as served, with the transit prior" if summary["transit"] else "all queries", summary)
    ]
    rows.append(
        ["95% interval", *("{:.1%}–{:.1%}".format(*summary["intervals"][m]) for m in METRICS)]
    )
    if summary["transit"]:
        rows.append(row("appearance only", summary["appearance_only"]))
    rows += [row(*item) for item in (summary["modes"] | summary.get("conditions", {})).items()]
    title = f"{summary['queries']} queries against {summary['gallery']} gallery items"
    if summary["trials"] > 1:
        title += f", mean of {summary['trials']} trials"
    if unmatched := summary["queries_without_match"]:
        title += f"; {unmatched} more have no true match"
    output.table(["", *METRICS.values()], rows, title)
    for column, found in summary["disparities"].items():
        output.table(
            [column, "queries", "Rank-1", "mAP", "AUC"],
            (
                [name, g["queries"], f"{g['rank1']:.1%}", f"{g['mAP']:.1%}", f"{g['auc']:.3f}"]
                for name, g in found["groups"].items()
            ),
            "One group, so no disparity to measure"
            if found["dpd"] is None
            else "DPD {dpd:.3f}, DEOdds {deodds:.3f}, ES-AUC {es_auc:.3f}".format(**found),
        )


def _show_open_set(found: dict[str, Any]) -> None:
    columns = ("false_alarm_rate", "matched", "matched_as_stated", "false_alarms_as_stated")
    noise = "no noise" if found["epsilon"] is None else "ε = {epsilon:g}".format(**found)
    output.table(
        ["false alarms", "matched", "matched if that rate is asked for", "false alarms then"],
        (["" if p[c] is None else f"{p[c]:.1%}" for c in columns] for p in found["curve"]),
        f"{found['searches']:,} searches of {found['records']:,} tracks, with {noise} in "
        f"{found['dim']} dimensions{', and the transit prior' if found['transit'] else ''}",
    )
    output.say(
        "A present person is first in {rank1:.1%} of searches, and on the shortlist in "
        "{shortlist_coverage:.1%}. Its median length is {shortlist_median:g}.".format(**found)
    )
