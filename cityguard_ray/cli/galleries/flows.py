"""Implement `cityguard gallery flows`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.galleries import rights
from cityguard_ray.cli.options import GalleryPath, Json, Overwrite
from cityguard_ray.errors import InputError, with_flags

if TYPE_CHECKING:
    from cityguard_ray.gallery.documents import Flow, FlowReply, FlowSeries, FlowTable

app = Typer()


@app.command()
def flows(
    gallery: GalleryPath,
    since: Annotated[str | None, Option(help="ISO 8601 or epoch seconds.")] = None,
    until: Annotated[str | None, Option(help="The end, which is left out.")] = None,
    epsilon: Annotated[float | None, Option(help="Charged to that time's flow budget.")] = None,
    every: Annotated[str | None, Option(help="Give a series, such as for each 1h or 1d.")] = None,
    zone: Annotated[str, Option(help="Of the days, and of times that have none.")] = "UTC",
    pair: Annotated[
        list[str] | None,
        Option(help="FROM>TO. Repeatable. Default: neighbours, and routes that the model knows."),
    ] = None,
    threshold: Annotated[float | None, Option(help="The least cosine of a crossing.")] = None,
    max_seconds: Annotated[float | None, Option(help="The longest crossing.")] = None,
    recount: Annotated[
        bool, Option("--recount", help="Count and pay again, as after adding late footage.")
    ] = False,
    released: Annotated[
        bool, Option("--released", help="List the counts that were released, for free.")
    ] = False,
    csv: Annotated[Path | None, Option(help="Also write the counts to a file.")] = None,
    overwrite: Overwrite = False,
    purpose: rights.Purpose = "",
    as_json: Json = False,
) -> None:
    """Count, privately, how many people went from camera to camera."""
    from cityguard_ray.files import atomic, require_output_file
    from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows, released_flows
    from cityguard_ray.gallery.flows.query import window_of
    from cityguard_ray.gallery.flows.released import write_csv
    from cityguard_ray.library.gallery import Gallery

    pairs = tuple(text.partition(">")[::2] for text in pair or ())
    if not all(start and end for start, end in pairs):
        raise InputError("Write each --pair as 'FROM>TO', in quotes.")
    if csv:
        require_output_file(csv, overwrite)
    window = window_of(since, until, zone)
    result: FlowReply | FlowSeries
    if released:
        if recount or pairs or {epsilon, every, threshold, max_seconds} != {None}:
            raise InputError("--released counts nothing. Narrow it with --since and --until alone.")
        result = released_flows(Gallery.open(gallery), window, purpose=purpose)
        tables = result["periods"]
    elif since is None or until is None or epsilon is None:
        raise InputError("Give --since, --until and --epsilon, or else --released.")
    else:
        query = FlowQuery(*window, epsilon, pairs, threshold, max_seconds, recount)
        if every is None:
            tables = [result := private_flows(Gallery.open(gallery), query, purpose=purpose)]
        else:
            result = flow_series(Gallery.open(gallery), query, every, zone, purpose=purpose)
            tables = result["periods"]
    if csv:
        with atomic(csv) as scratch, scratch.open("w", newline="", encoding="utf-8-sig") as stream:
            write_csv(tables, stream)
    if as_json:
        return output.print_json(result)
    if csv:
        output.say(f"Wrote {csv}, with the counts of {len(tables):,} period(s).")
    else:
        _show(tables)
    return output.warn(map(with_flags, result["warnings"]))


def _show(tables: list["FlowTable"]) -> None:
    if not tables:
        output.say("No counts were released for that time.")
    for table in tables:
        output.table(
            ["from", "to", "count", "noise (95%)", "matching", ""],
            map(_row, table["flows"]),
            "{since} to {until}, at ε = {epsilon:g}, counted {counted}".format(**table),
        )


def _row(flow: "Flow") -> list[object]:
    noise, matching = flow["error"], flow["matching_error"]
    doubt = "could be zero" if flow["count"] <= noise + matching else ""
    return [flow["from"], flow["to"], flow["count"], f"± {noise}", f"± {matching}", doubt]
