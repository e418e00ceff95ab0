"""A backup is one moment of a gallery, with its secret wrapped under the recovery key."""

import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.files import atomic, require_free, write_json
from cityguard_ray.gallery import settings_file
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import StoredGallery, store_of
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.homes import Folder, Home
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.secrets import secret
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.upkeep.changes import clean_up

FORMAT_VERSION = 3
_ROWS_AT_ONCE = 5000


def back_up(gallery: StoredGallery, out: Path) -> dict[str, Any]:
    """Copy one moment of the store, as SQLite, while the gallery is in use."""
    require_free(out)
    clean_up(gallery)
    made, warnings = format_time(time.time()), []
    admission.note(gallery, audit.Entry(audit.OPERATOR, "backup"))
    try:
        with atomic(out) as scratch:
            copy = store_of(folder := Folder.begun(scratch), None, gallery.store.keyring)
            with closing(copy), copy.creating() as target:
                copy_tables(gallery.store, copy, target)
            config = settings_file.held(copy, None)
            copy_models(gallery.home, folder, config.models)
            if secret.stays_in_folder(copy.vault):
                secret.Keyring([scratch]).keep(copy.vault)
                warnings.append(f"This backup opens itself. {secret.MOVE_IT}")
            document = {"made": made, "id": copy.vault.gallery_id} | _journal_of(gallery)
            settings = {"gallery": config.model_dump(mode="json")}
            write_json(
                scratch / "backup.json", {"format_version": FORMAT_VERSION} | document | settings
            )
            # Without this and gallery.json, nobody can serve it as it is, and so skip the journal.
            (scratch / "journal").unlink()
    finally:
        gallery.store.scrub()  # Of what was erased while this read the store.
    return {"backup": out, "made": made, "warnings": warnings}


def copy_tables(original: Store, copy: Store, target: Connection) -> None:
    """Copy every row as it is sealed."""
    with original.read() as source:
        for table in schema.metadata.sorted_tables:
            rows = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
            for some in rows.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in some])
    copy.refresh(target)


def copy_models(source: Home, target: Folder, models: Iterable[GalleryModel]) -> None:
    for model in models:
        if (folder := source.model(model.folder)).is_dir():
            target.copy_model(folder, model.folder)


def _journal_of(gallery: StoredGallery) -> dict[str, str | None]:
    journal = gallery.store.journal
    if not isinstance(gallery.home, Folder):
        return {"journal_link": None, "journal": journal.name}
    link = journal.name if journal.path.is_symlink() else None
    return {"journal_link": link, "journal": str(journal.path.resolve())}
