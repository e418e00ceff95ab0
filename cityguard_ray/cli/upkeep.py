"""`cityguard gallery configure`, `backup`, `restore` and `export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from cityguard_ray.cli import output
from cityguard_ray.cli.options import GalleryPath, Json, Overwrite
from cityguard_ray.errors import InputError

app = Typer()
Index = Literal["auto", "exact", "hnsw", "ivf-pq"]
Store = Annotated[
    str | None, Option(help="postgresql://USER@HOST/DATABASE, or sqlite:///PATH.", metavar="URL")
]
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
    as_json: Json = False,
) -> None:
    """Change the settings that no guarantee rests on."""
    from cityguard_ray.gallery.folder import Gallery

    given = {"shards": shards, "index": index, "video_url": video_url}
    if not (changes := {name: value for name, value in given.items() if value is not None}):
        raise InputError("Say what to change, with --shards, --index or --video-url.")
    policy = Gallery.open(gallery).configured(**changes).policy
    result = {name: getattr(policy, name) for name in given}
    output.finish(result, as_json, "Changed. A service takes this up when it next starts.")


@app.command()
def backup(
    gallery: GalleryPath,
    out: Annotated[Path, Option(help="A new folder.")],
    as_json: Json = False,
) -> None:
    """Copy a gallery as it is at one moment. Safe while the service runs."""
    from cityguard_ray.gallery.folder import Gallery
    from cityguard_ray.gallery.store.backup import back_up

    result = back_up(Gallery.open(gallery), out)
    output.finish(result, as_json, f"Wrote {out}. Restoring it will need {gallery / 'journal'}.")


@app.command()
def restore(
    backup: Annotated[Path, Argument(help="From `gallery backup`.", metavar="BACKUP")],
    gallery: Annotated[Path, Argument(help="A new folder.", metavar="GALLERY")],
    journal: Annotated[Path | None, Option(help="The old gallery's `journal` file.")] = None,
    without_journal: Annotated[
        bool, Option("--without-journal", help="Accept that erased tracks may come back.")
    ] = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Make a gallery from a backup, and repeat every later charge, erasure and revocation."""
    if bool(journal) == without_journal:
        raise InputError(
            "A backup does not know what was spent or erased after it, so give the old gallery's "
            "`journal` file as --journal. If that is lost, give --without-journal instead: erased "
            "tracks then come back, all keys are revoked, and the gallery's budgets count as spent."
        )
    from cityguard_ray.gallery.store import backup as backups

    result = backups.restore(backup, gallery, journal, store)
    since = (
        "Nothing is known of the time after it: erase again what was erased, and make new keys."
        if without_journal
        else "From the journal, {accounts_charged} account(s) were charged, {records_erased} "
        "record(s) erased and {keys_revoked} key(s) revoked."
    )
    sentence = "Restored {records} records from the backup of {backup_made}. " + since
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
    from cityguard_ray.gallery import export as exports
    from cityguard_ray.gallery.folder import Gallery

    opened = Gallery.open(gallery)
    if "://" in to:
        count = exports.to_pgvector(opened, to, table)
    else:
        require_output_file(Path(to), overwrite)
        count = exports.to_parquet(opened, Path(to))
    kind = "clean" if opened.policy.epsilon is None else "noised"
    sentence = f"Exported {count} {kind} vectors. Erasure and retention will not reach this copy."
    output.finish({"exported": count}, as_json, sentence)
