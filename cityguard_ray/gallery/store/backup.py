"""Backups, and restoring one without handing back budget or reviving erased tracks."""

import os
import shutil
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, read_versioned, require_free, write_json
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.flows import flow_account
from cityguard_ray.gallery.folder import (
    Gallery,
    absolute_store_url,
    lay_out,
    open_store,
    read_secret,
)
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.governance.releases import vector_account
from cityguard_ray.gallery.store import journal, recovery, schema
from cityguard_ray.privacy.accounting import Spend

FORMAT_VERSION = 1
_ROWS_AT_ONCE = 10_000


def back_up(gallery: Gallery, out: Path) -> dict[str, Any]:
    """One moment of the store, as SQLite, taken while the gallery is in use."""
    require_free(out)
    config, made = gallery.config.model_copy(update={"store_url": None}), format_time(time.time())
    with gallery.store.write() as db:
        audit.log(gallery.store, db, audit.OPERATOR, "backup")
    with atomic(out) as scratch:
        copy = lay_out(scratch, config, read_secret(gallery.path), _model_of(gallery.path))
        with closing(copy), copy.creating() as target, gallery.store.read() as source:
            _copy_tables(source, target)
        # Without these, nobody can serve it as it is, and so skip the journal.
        for name in ("gallery.json", "journal"):
            (scratch / name).unlink()
        _keep_secret_apart(scratch)
        document = {"made": made, "gallery": config.model_dump(mode="json")}
        write_json(scratch / "backup.json", {"format_version": FORMAT_VERSION, **document})
    return {"backup": out, "made": made}


def restore(
    backup: Path, path: Path, journal_file: Path | None, store_url: str | None = None
) -> dict[str, Any]:
    """Make a new gallery, and repeat in it what the old one's journal has since the backup.

    Without a journal, nobody knows what was spent or erased. Then all keys are revoked, the
    gallery's own budgets count as spent, and it carries a warning for good.
    """
    document = read_versioned(backup / "backup.json", "backup", FORMAT_VERSION)
    require_free(path)
    saved, secret = GalleryConfig.checked(**document["gallery"]), read_secret(backup)
    config = saved.model_copy(update={"store_url": store_url and absolute_store_url(store_url)})
    with closing(open_store(backup, saved, secret)) as original, atomic(path) as scratch:
        store = lay_out(scratch, config, secret, _model_of(backup))
        with closing(store), store.creating() as db, original.read() as source:
            if journal_file:
                _require_continuation(journal_file, journal.last_line(source))
                shutil.copyfile(journal_file, store.journal.path)
            _copy_tables(source, db)
            replayed = recovery.replay(store, db, config.dim)
            if not journal_file:
                _assume_the_worst(Gallery(scratch, config, store), db, document["made"])
            facts = {"backup_made": document["made"], "with_journal": bool(journal_file)}
            audit.log(store, db, audit.OPERATOR, "restore", **facts)
        _keep_secret_apart(scratch)
    gallery = Gallery.open(path)
    gallery.store.scrub()
    records.enforce_retention(gallery)
    return facts | asdict(replayed) | {"records": records.count(gallery)}


def _require_continuation(file: Path, last: journal.Line) -> None:
    try:
        with file.open("rb") as stream:
            stream.seek(last.end - len(last.text))
            continues = stream.read(len(last.text)) == last.text
            continues &= stream.seek(0, os.SEEK_END) >= last.end
    except OSError as error:
        raise InputError(f"Cannot read the journal {file}: {error.strerror}.") from None
    if not continues:
        raise InputError(
            f"{file} is older than the backup, or another gallery's. Give the latest journal."
        )


def _assume_the_worst(gallery: Gallery, db: Connection, since: str) -> None:
    keys = schema.keys
    db.execute(keys.update().where(keys.c.revoked.is_(None)).values(revoked=time.time()))
    accounts = flow_account(gallery), vector_account(gallery)
    ledger.set_balances(db, {a.name: Spend(pure=a.budget) for a in accounts if a.budget})
    db.execute(schema.journal.update().values(length=0, last_line=b"", unknown_since=since))


def _copy_tables(source: Connection, target: Connection) -> None:
    for table in schema.metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        for some in rows.mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in some])


def _model_of(folder: Path) -> Path | None:
    return folder / "model" if (folder / "model").is_dir() else None


def _keep_secret_apart(folder: Path) -> None:
    if os.environ.get("CITYGUARD_SECRET_FILE"):
        (folder / "secret").unlink()
