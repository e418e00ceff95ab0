"""Find damage, and mend what the store or the recovery key can give again."""

import struct
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, select

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery import settings_file
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import StoredGallery, open_store
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.homes import Home, home_at
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import recovery
from cityguard_ray.gallery.store.journals.journal import CopiedFolderError
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.store.tables import cameras, key_rows, rows
from cityguard_ray.gallery.store.tables.vectors import VECTOR_TYPE
from cityguard_ray.gallery.upkeep import archive, summary
from cityguard_ray.gallery.upkeep.summary import RESTORE
from cityguard_ray.model.fingerprint import intact_card

_ROWS_AT_ONCE = 5000


def verify(
    gallery: StoredGallery, known_head: str | None = None, archives: Sequence[Path] = ()
) -> audit.Verification:
    """Raise at the first damage. Opening the gallery has checked its secret and settings.

    `archives` are checked as part of the audit log, and must reach up to its start.
    """
    store = gallery.store
    gallery.catch_up()
    archived = archive.read(store, archives) if archives else None
    if (result := audit.verify(store, known_head, archived)).problem:
        raise CityGuardError(f"The audit log cannot be proved. {result.problem}")
    summary.check(store)
    require_models(gallery)
    with store.read() as db:
        store.refresh(db)
        _check_records(gallery, db)
        for table in (schema.replies, schema.recordings, schema.camera_status, schema.flow_tables):
            for row in db.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)):
                try:
                    store.unseal(row.generation, row.payload, row.digest.encode())
                except DamageError:
                    raise DamageError(f"A row of {table.name} was changed. {RESTORE}") from None
        valid = select(schema.keys).where(schema.keys.c.revoked.is_(None))
        for key in db.execute(valid).mappings().all():
            if not key_rows.is_signed(store, key):
                raise DamageError(
                    f"The key {key['name']!r} was added or changed outside CityGuard, and is "
                    "refused. Revoke it, and find out who can write to the database."
                )
    return result


def require_models(gallery: StoredGallery) -> None:
    for model in gallery.config.models:
        if not is_intact(gallery.home, model):
            folder = gallery.home.place_of(model.folder)
            raise DamageError(f"{folder} is missing or was replaced. Put it back from a backup.")


def is_intact(home: Home, model: GalleryModel) -> bool:
    if not model.fingerprint:  # A gallery of bare vectors names no model.
        return True
    folder = home.model(model.folder)
    return folder.is_dir() and intact_card(folder)[1] == model.fingerprint


def repair(path: Path | str, only_copy: bool = False) -> list[str]:
    """Write `gallery.json` and the journal anew if they are damaged, and return those that were.

    The journal of a copied folder is left alone, unless that is the `only_copy`.
    """
    home, mended = home_at(path), []
    document = settings_file.read(home)
    with closing(open_store(home, document)) as store:
        try:
            settings_file.reconcile(home, store)
        except InputError:
            settings_file.write(home, store, settings_file.store_url(document, store.keyring))
            mended.append("gallery.json")
        try:
            deque(summary.whole_journal(store), maxlen=0)
        except DamageError as error:
            if isinstance(error, CopiedFolderError) and not only_copy:
                raise
            summary.start_anew(store)
            mended.append("journal")
        recovery.catch_up(store)
        if mended:
            with store.write() as db:
                audit.log(store, db, audit.OPERATOR, "repair", files=mended)
    return mended


def recover(path: Path | str, recovery_key: str) -> str:
    """Write a gallery's secret anew from its recovery key, and say where it is."""
    home = home_at(path)
    with closing(open_store(home, settings_file.read(home), recovery_key)) as store:
        recovery.catch_up(store)
        store.keyring.keep(store.vault)
        with store.write() as db:
            audit.log(store, db, audit.OPERATOR, "repair", files=["secret"])
        return store.keyring.place_of(store.vault)


def _check_records(gallery: StoredGallery, db: Connection) -> None:
    store, table, counted = gallery.store, schema.records, Counter[str]()
    dims = {model.number: model.dim for model in gallery.config.models}
    readable = table.c.track_digest, table.c.hour, table.c.aged_from_adding
    query = rows.WITH_VECTORS.add_columns(*readable).execution_options(yield_per=_ROWS_AT_ONCE)
    for row in db.execute(query):
        try:
            (record,) = rows.opened(store, [row[:-3]])
            whole = tuple(rows.readable(store, record).values()) == row[-3:]
            whole &= len(record.vector) == dims[record.model] * VECTOR_TYPE.itemsize
        except (KeyError, ValueError, struct.error):
            whole = False
        if not whole:
            raise DamageError(f"Record {row.sequence} was changed or moved. {RESTORE}")
        counted[record.camera or ""] += 1
    if counted != Counter({name: t.records for name, t in cameras.read(store, db).items()}):
        raise DamageError(f"Records were removed or copied outside CityGuard. {RESTORE}")
