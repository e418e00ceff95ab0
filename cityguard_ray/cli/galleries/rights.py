"""A privacy officer uses these commands for erasure, access requests and the audit log."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.galleries.service import show_matches
from cityguard_ray.cli.options import GalleryPath, Json, Overwrite

app = Typer()
Purpose = Annotated[str, Option(help="Why, for the audit log.")]
Names = Annotated[list[str] | None, Option(help="Repeatable.")]
Records = Annotated[list[str] | None, Option(help="A record's id. Repeatable.")]
Time = Annotated[str | None, Option(help="ISO 8601 or epoch seconds.")]


@app.command()
def erase(
    gallery: GalleryPath,
    track: Names = None,
    camera: Names = None,
    record: Records = None,
    since: Time = None,
    before: Time = None,
    purpose: Purpose = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Erase the records that meet all the given conditions, and any one of a repeated flag."""
    from cityguard_ray.gallery.governance.erasure import summary
    from cityguard_ray.library.gallery import Gallery

    result = Gallery.open(gallery).erase_records(
        purpose,
        records=record or (),
        tracks=track or (),
        cameras=camera or (),
        since=since,
        before=before,
        dry_run=dry_run,
    )
    output.warn(result["warnings"])
    if dry_run and result["records"] and not as_json:
        rows = ([r["id"], r["track"], r["camera"], r["time"]] for r in result["records"])
        output.table(["record", "track", "camera", "time"], rows)
    sentence = f"{'This would erase' if dry_run else 'Erased'} {summary(result)}"
    if receipt := result["receipt"]:
        sentence += "\nReceipt: audit entry {id} of {time}, with the hash {hash}".format(**receipt)
    output.finish(result, as_json, sentence)


@app.command()
def subject(
    gallery: GalleryPath,
    images: Annotated[list[Path], Argument(help="Crops of the person.", metavar="IMAGE...")],
    purpose: Purpose,
    k: Annotated[int, Option("-k", help="How many candidates.")] = 20,
    camera: Annotated[str | None, Option(help="Where the pictures were taken.")] = None,
    time: Annotated[str | None, Option(help="When they were taken.")] = None,
    cameras: Annotated[list[str] | None, Option(help="Search only here. Repeatable.")] = None,
    since: Time = None,
    until: Time = None,
    as_json: Json = False,
) -> None:
    """List the records that may be of somebody who asks what is held about them."""
    from cityguard_ray.library.gallery import Gallery

    reply = Gallery.open(gallery).find_subject(
        images,
        purpose,
        k=k,
        camera=camera,
        time=time,
        cameras=cameras or (),
        since=since,
        until=until,
    )
    if as_json:
        return output.print_json(reply)
    show_matches(reply, "Candidates")
    if reply["epsilon_total"]:
        output.say(f"Those on the shortlist have spent ε = {reply['epsilon_total']:g} in all.")
    return output.say("Give those that you confirm as --record to `gallery disclose` or `erase`.")


@app.command()
def disclose(
    gallery: GalleryPath,
    record: Annotated[list[str], Option(help="A record's id. Repeatable.")],
    purpose: Purpose,
    out: Annotated[Path, Option(help="A JSON file.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write all that is held on some records, and who has been shown them."""
    from cityguard_ray.files import require_output_file, write_json
    from cityguard_ray.library.gallery import Gallery

    require_output_file(out, overwrite)
    write_json(out, held := Gallery.open(gallery).disclose(record, purpose))
    output.warn(held["warnings"])
    result = {"out": out, "records": len(held["records"]), "epsilon_total": held["epsilon_total"]}
    spent = f", which have spent ε = {held['epsilon_total']:g}" if held["epsilon_total"] else ""
    sentence = f"Wrote {result['records']} record(s) to {out}{spent}."
    output.finish(result | {"receipt": held["receipt"]}, as_json, sentence)


@app.command()
def audit(
    gallery: GalleryPath,
    after: Annotated[int, Option(min=0, max=2**62, help="Start after this entry.")] = 0,
    limit: Annotated[int, Option(min=1, max=1000)] = 100,
    actor: Annotated[
        list[str] | None, Option("--actor", "--key", help="A key's name. Repeatable.")
    ] = None,
    action: Names = None,
    since: Time = None,
    until: Time = None,
    track: Names = None,
    record: Records = None,
    csv: Annotated[Path | None, Option(help="Export every such entry to a file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Page through the audit log, or export it."""
    from cityguard_ray.files import atomic, require_output_file
    from cityguard_ray.gallery.governance import audit as log
    from cityguard_ray.library.gallery import Gallery
    from cityguard_ray.library.requests import optional_moment

    opened, period = (
        Gallery.open(gallery),
        (optional_moment(since, "since"), optional_moment(until, "until")),
    )
    where = log.Where(actor or (), action or (), *period, track or (), record or ())
    if (track or record) and not opened.policy.log_results:
        output.warn(["This gallery does not log results, so searches that showed it are missing."])
    if csv:
        require_output_file(csv, overwrite)
        with atomic(csv) as scratch, scratch.open("w", newline="", encoding="utf-8-sig") as stream:
            log.write_csv(log.entries(opened.store, after, where), stream)
        return output.finish({"csv": csv}, as_json, f"Wrote {csv}.")
    entries = log.page(opened.store, after, limit, where)
    if as_json:
        return output.print_json({"entries": entries})
    columns = ["id", "time", "actor", "action", "purpose", "detail"]
    return output.table(columns, ([entry[name] for name in columns] for entry in entries))
