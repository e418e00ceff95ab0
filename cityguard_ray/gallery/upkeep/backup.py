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
from cityguard_ray.files import read_versioned, require_free, write_json
from cityguard_ray.gallery import leftovers, records, settings_file
from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.flows import flow_account
from cityguard_ray.gallery.folder import (
    Gallery,
    absolute_store_url,
    copy_model,
    lay_out,
    open_store,
)
from cityguard_ray.gallery.governance import admission, audit, ledger
from cityguard_ray.gallery.governance.releases import vector_account
from cityguard_ray.gallery.store import journal, recovery, schema, secret
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.upkeep.changes import tidy
from cityguard_ray.privacy.accounting import Spend

FORMAT_VERSION = 2
_ROWS_AT_ONCE = 10_000


def back_up(gallery: Gallery, out: Path) -> dict[str, Any]:
    """One moment of the store, as SQLite, taken while the gallery is in use."""
    require_free(out)
    made = format_time(time.time())
    admission.note(gallery, audit.Entry(audit.OPERATOR, "backup"))
    try:
        with leftovers.writing(out) as scratch:
            copy = lay_out(scratch, None)
            with closing(copy), copy.creating() as target:
                _copy_tables(gallery.store, copy, target)
            config = settings_file.held(copy, None)
            _copy_files(gallery.path, scratch, config, copy)
            document = {"made": made, "gallery": config.model_dump(mode="json")}
            write_json(scratch / "backup.json", {"format_version": FORMAT_VERSION, **document})
            # Without this and gallery.json, nobody can serve it as it is, and so skip the journal.
            (scratch / "journal").unlink()
    finally:
        gallery.store.scrub()  # Of what was erased while this read the store.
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
    store_url = store_url and absolute_store_url(store_url)
    original = open_store(backup, GalleryConfig.checked(**document["gallery"]), untouched=True)
    with closing(original), leftovers.writing(path) as scratch:
        store, config = lay_out(scratch, store_url), settings_file.held(original, store_url)
        _copy_files(backup, scratch, config, original)
        with closing(store), store.creating() as db:
            if journal_file:
                with original.read() as source:
                    _require_continuation(journal_file, journal.last_line(source))
                shutil.copyfile(journal_file, store.journal.path)
            _copy_tables(original, store, db)
            replayed = recovery.replay(store, db)
            if not journal_file:
                _assume_the_worst(Gallery(scratch, config, store), db, document["made"])
            facts = {"backup_made": document["made"], "with_journal": bool(journal_file)}
            audit.log(store, db, audit.OPERATOR, "restore", **facts)
            settings_file.write(scratch, store, store_url)
    gallery = Gallery.open(path)
    with closing(gallery.store):
        gallery.store.scrub()
        tidy(gallery)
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


def _copy_tables(original: Store, copy: Store, target: Connection) -> None:
    """Rows stay as they are sealed."""
    with original.read() as source:
        for table in schema.metadata.sorted_tables:
            rows = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
            for some in rows.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in some])
    copy.secret_file = original.secret_file
    copy.refresh(target)


def _copy_files(source: Path, target: Path, config: GalleryConfig, store: Store) -> None:
    if not secret.kept_apart():
        secret.write(target / "secret", [store.vault.secret])
    for model in config.models:
        if (source / model.folder).is_dir():
            copy_model(source / model.folder, target / model.folder)
