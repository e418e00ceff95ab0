"""These `cityguard gallery` commands change, check and copy a gallery."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.galleries.footage import show_footage
from cityguard_ray.cli.options import READS, GalleryPath, Json, ModelPath, Overwrite
from cityguard_ray.errors import InputError

app = Typer()
LOG_RESULTS = "Log which records each search returned."
Index = Literal["auto", "exact", "hnsw", "ivf-pq"]
Store = Annotated[
    str | None, Option(help="postgresql://USER@HOST/DATABASE, or sqlite:///PATH.", metavar="URL")
]
_RECOVERY_KEY = Option(help="As `gallery create` showed it.", envvar="CITYGUARD_RECOVERY_KEY")
VideoUrl = Annotated[
    str | None,
    Option(
        help="Links matches to your video: {track} {camera} {time} {epoch} {recording} {offset}."
    ),
]


@app.command()
def configure(
    gallery: GalleryPath,
    shards: int | None = None,
    index: Index | None = None,
    video_url: VideoUrl = None,
    retention_days: Annotated[float | None, Option(help="Erase records older than this.")] = None,
    keep_forever: Annotated[
        bool, Option("--keep-forever", help="End the retention period.")
    ] = False,
    cameras: Annotated[Path | None, Option(help="A new camera map.", **READS)] = None,
    log_results: Annotated[bool | None, Option(help=LOG_RESULTS)] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be erased.")] = False,
    yes: Annotated[
        bool, Option("--yes", help="Erase what the change of retention leaves out.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Change the settings that no ε rests on. Safe while the service runs."""
    from cityguard_ray.gallery.governance.erasure import summary
    from cityguard_ray.library.gallery import Gallery

    given = {"shards": shards, "index": index, "video_url": video_url}
    given |= {"retention_days": retention_days, "log_results": log_results}  # type: ignore[dict-item]
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if keep_forever and changes.setdefault("retention_days", None):
        raise InputError("Give --retention-days or --keep-forever, not both.")
    if not (changes or cameras):
        raise InputError("Say what to change. `cityguard gallery configure --help` lists it.")
    opened = Gallery.open(gallery)
    loss = opened.configure(cameras=cameras, yes=yes, dry_run=dry_run, **changes)
    sentence = "Nothing was changed." if dry_run else "Changed."
    if loss:
        sentence += f" This retention {'would erase' if dry_run else 'erased'} {summary(loss)}"
    result = {name: getattr(opened.policy, name) for name in given}
    output.finish(result | {"dry_run": dry_run, "erasure": loss}, as_json, sentence)


@app.command()
def upgrade(
    gallery: GalleryPath,
    model: ModelPath,
    dim: Annotated[int | None, Option(help="Default: the best for the gallery's ε.")] = None,
    as_json: Json = False,
) -> None:
    """Give new records a new model. Old ones keep theirs. Safe while the service runs."""
    from cityguard_ray.gallery.info import gallery_info
    from cityguard_ray.library.gallery import Gallery

    (opened := Gallery.open(gallery)).upgrade(model, dim=dim)
    show_info(gallery_info(opened), as_json)


@app.command()
def seal(
    gallery: GalleryPath,
    rotate: Annotated[bool, Option("--rotate", help="Take a new secret and key.")] = False,
    as_json: Json = False,
) -> None:
    """Encrypt a gallery's records. If it is interrupted, run it again."""
    from cityguard_ray.gallery.upkeep import sealing
    from cityguard_ray.library.gallery import Gallery

    opened = Gallery.open(gallery)
    with output.progress() as on_progress:
        changed = sealing.seal(opened, rotate, on_progress=on_progress)
    sentence = "Sealed. Earlier backups stay as they were." if changed else "It is sealed already."
    if rotate:
        file = opened.store.keyring.place_of(opened.store.vault)
        sentence += f" The new secret is in {file}, which every node must read."
    output.finish({"sealed": opened.sealed, "changed": changed}, as_json, sentence)


@app.command()
def move_secret(gallery: GalleryPath, as_json: Json = False) -> None:
    """Seal under a new secret that is kept outside the folder, and show a new recovery key."""
    from cityguard_ray.gallery.upkeep import sealing
    from cityguard_ray.library.gallery import Gallery

    opened = Gallery.open(gallery)
    with output.progress() as on_progress:
        key = sealing.move_secret(opened, on_progress=on_progress)
    file = opened.store.keyring.place_of(opened.store.vault)
    sentence = (
        f"The new secret is in {file}, which every node must read. Earlier backups stay as they "
        f"were, so take a new one.\n\n{about_recovery_key(key)}"
    )
    output.finish({"secret": file, "recovery_key": key}, as_json, sentence)


@app.command()
def recover(
    gallery: GalleryPath, recovery_key: Annotated[str, _RECOVERY_KEY], as_json: Json = False
) -> None:
    """Write a lost secret anew from the recovery key, on a new machine or node too."""
    from cityguard_ray.gallery.upkeep import integrity

    file = integrity.recover(gallery, recovery_key)
    output.finish({"secret": file}, as_json, f"The secret is in {file}.")


@app.command()
def expire(
    gallery: GalleryPath,
    confirm_clock: Annotated[
        bool, Option("--confirm-clock", help="This machine's time is right, so do not wait a day.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Destroy expired records, as a running service does by itself."""
    from cityguard_ray.gallery.info import gallery_info
    from cityguard_ray.gallery.upkeep import changes, retention
    from cityguard_ray.library.gallery import Gallery

    opened = Gallery.open(gallery)
    if confirm_clock:
        retention.confirm_clock(opened)
    erased, waiting = changes.clean_up(opened), gallery_info(opened)["expired"]
    sentence = f"Destroyed {erased:,} expired record(s)."
    if waiting:
        sentence += (
            f" {waiting:,} more are hidden, and go once this machine's time has held for a day, "
            "or with --confirm-clock."
        )
    output.finish({"erased": erased, "waiting": waiting}, as_json, sentence)


@app.command()
def archive(
    gallery: GalleryPath,
    before: Annotated[str, Option(help="ISO 8601 or epoch seconds.")],
    out: Annotated[Path, Option(help="A new file.")],
    as_json: Json = False,
) -> None:
    """Move the audit log's older entries to a sealed file. Safe while the service runs."""
    from cityguard_ray.data.parsing.times import parse_time
    from cityguard_ray.gallery.upkeep import archive as archives
    from cityguard_ray.library.gallery import Gallery

    result = archives.archive(Gallery.open(gallery).store, parse_time(before), out)
    output.finish(result, as_json, "Moved entries {first} to {last} to {archive}.".format(**result))


@app.command()
def read_archive(
    gallery: GalleryPath,
    files: Annotated[list[Path], Argument(help="From `gallery archive`.", metavar="ARCHIVE...")],
    csv: Annotated[Path, Option(help="The file to write.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Export archived audit entries."""
    from cityguard_ray.files import atomic, require_output_file
    from cityguard_ray.gallery.governance import audit
    from cityguard_ray.gallery.upkeep import archive as archives
    from cityguard_ray.library.gallery import Gallery

    require_output_file(csv, overwrite)
    _, entries = archives.read(Gallery.open(gallery).store, files)
    with atomic(csv) as scratch, scratch.open("w", newline="", encoding="utf-8-sig") as stream:
        audit.write_csv(entries, stream)
    output.finish({"csv": csv}, as_json, f"Wrote {csv}.")


@app.command()
def verify(
    gallery: GalleryPath,
    head: Annotated[str | None, Option(help="A head from an earlier run, to find.")] = None,
    archive: Annotated[
        list[Path] | None, Option(help="An archive of the log, to check with it. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the settings, journal, records, models and audit log. Keep the head elsewhere."""
    from cityguard_ray.gallery.upkeep import integrity
    from cityguard_ray.library.gallery import Gallery

    result = integrity.verify(Gallery.open(gallery), head, archive or ())
    sentence = (
        f"Nothing is damaged. The audit log has {result.entries} entries. Head: {result.head}"
    )
    output.finish(asdict(result), as_json, sentence)


@app.command()
def repair(
    gallery: GalleryPath,
    only_copy: Annotated[
        bool, Option("--only-copy", help="The folder was copied, and no other copy is left.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write an edited gallery.json, or a lost or damaged journal, anew from the store."""
    from cityguard_ray.gallery.upkeep import integrity

    mended = integrity.repair(gallery, only_copy)
    sentence = f"Wrote anew: {', '.join(mended)}." if mended else "Neither file is damaged."
    output.finish({"repaired": mended}, as_json, sentence)


@app.command()
def backup(
    gallery: GalleryPath,
    out: Annotated[Path, Option(help="A new folder.")],
    as_json: Json = False,
) -> None:
    """Copy a gallery as it is at one moment. Safe while the service runs."""
    from cityguard_ray.gallery.upkeep.backup import back_up
    from cityguard_ray.library.gallery import Gallery

    result = back_up(opened := Gallery.open(gallery), out)
    output.warn(result["warnings"])
    needs = f"{opened.store.journal.name}, and on another machine the recovery key"
    output.finish(result, as_json, f"Wrote {out}. Restoring it will need {needs}.")


@app.command()
def restore(
    backup: Annotated[Path, Argument(help="From `gallery backup`.", metavar="BACKUP")],
    gallery: Annotated[str, Argument(help="A new folder or URI.", metavar="GALLERY")],
    journal: Annotated[str | None, Option(help="The old gallery's `journal`.")] = None,
    without_journal: Annotated[
        bool, Option("--without-journal", help="Accept that erased tracks may come back.")
    ] = False,
    store: Store = None,
    recovery_key: Annotated[str | None, _RECOVERY_KEY] = None,
    retention_days: Annotated[float | None, Option(help="Longer than the last known.")] = None,
    as_json: Json = False,
) -> None:
    """Make a gallery from a backup, and repeat every later charge, erasure and setting."""
    if bool(journal) == without_journal:
        raise InputError(
            "A backup does not know what was spent or erased after it, so give the old gallery's "
            "`journal` file as --journal. If that is lost, give --without-journal instead: erased "
            "tracks then come back, all keys are revoked, and the gallery's budgets count as spent."
        )
    from cityguard_ray.gallery.upkeep import restore as restoring

    result = restoring.restore(backup, gallery, journal, store, recovery_key, retention_days)
    sentence = "Restored {records} records from the backup of {backup_made}."
    if journal:
        sentence += (
            " From the journal, {accounts_charged} account(s) were charged, {records_erased} "
            "record(s) erased and {keys_revoked} key(s) revoked."
        )
    output.warn(result["warnings"])
    output.finish(result, as_json, sentence.format(**result))


@app.command()
def export(
    gallery: GalleryPath,
    to: Annotated[str, Option(help="A Parquet file, or postgresql://USER@HOST/DATABASE.")],
    table: Annotated[str, Option(help="A new table, for pgvector.")] = "cityguard_vectors",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy the stored vectors to Parquet or pgvector, where no erasure reaches them."""
    from cityguard_ray.files import require_output_file
    from cityguard_ray.gallery.upkeep import export as exports
    from cityguard_ray.library.gallery import Gallery

    opened = Gallery.open(gallery)
    if "://" in to:
        count = exports.to_pgvector(opened, to, table)
    else:
        require_output_file(Path(to), overwrite)
        count = exports.to_parquet(opened, Path(to))
    kind = "clean" if opened.policy.epsilon is None else "noised"
    place = "A pgvector index cannot be sealed" if "://" in to else "This file is not sealed"
    output.warn(
        [f"{place}: whoever reads it can search it. Erasure and retention do not reach it."]
    )
    output.finish({"exported": count}, as_json, f"Exported {count} {kind} vectors.")


def about_recovery_key(key: str) -> str:
    return (
        f"Recovery key: {key}\nIt is shown only now. Keep it away from this machine and from the "
        "backups. If the secret is lost, nothing else opens the gallery or a backup."
    )


def show_info(info: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return output.print_json(info)
    prose = [
        f"Guarantee: {info.pop('guarantee')}",
        *(f"Warning: {w}" for w in info.pop("warnings")),
    ]
    lists = {
        ("model", "folder", "dim", "records"): info.pop("models"),
        ("camera", "records", "last_added"): (cameras := info.pop("cameras")),
    }
    output.table(["", ""], ([name, value] for name, value in info.items() if value is not None))
    for columns, rows in lists.items():
        if rows:
            output.table(columns, ([row[name] for name in columns] for row in rows))
    show_footage(cameras)
    return output.say("\n\n".join(prose))
