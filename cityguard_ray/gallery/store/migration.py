"""Bringing a store of version 1 or 2 to version 3, in one transaction. It stays unsealed."""

import json

from sqlalchemy import Connection, text

from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.governance.track_accounts import TrackAccounts
from cityguard_ray.gallery.store import cameras, journal, rows, schema, secret
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.vault import DamageError, Vault, wrong_secret
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE

_COULD_CHANGE = ("shards", "index", "video_url")
_OLD_RECORDS = text(
    "SELECT sequence, slot, track, camera, time, age_from, digest FROM old_records "
    "WHERE sequence > :after ORDER BY sequence LIMIT 5000"
)


def migrate(store: Store, config: GalleryConfig) -> None:
    with store.locked() as db:
        if (version := store.version(db)) == schema.VERSION:  # Another process was first.
            return
        old = db.execute(text("SELECT * FROM state")).one()
        vault = _vault(store, config, old.secret_check)
        _require_unedited(db, config)
        if version == 1:
            schema.journal.create(db)
            db.execute(schema.journal.insert())
        if not journal.expected_length(db):  # The file was made by the first line.
            store.journal.path.touch(mode=0o600)
        _change_tables(db, config.dim * VECTOR_TYPE.itemsize)
        store.initialise(db, vault, old.sequence)
        end = {"entries": old.audit_length, "head": old.audit_hash, "signature": old.audit_seal}
        db.execute(schema.audit_end.insert().values(**end))
        _move_records(store, db, config)


def _vault(store: Store, config: GalleryConfig, check: str) -> Vault:
    """The secret itself keyed the digests, and goes on doing so."""
    for each in secret.read(store.secret_file):
        vault = Vault(each, each, {0: b""}, config.protected(), name_accounts=True)
        if vault.keyed_hash("secret") == check:
            return vault
    raise wrong_secret()


def _require_unedited(db: Connection, config: GalleryConfig) -> None:
    """The settings are trusted from now on, so they must be those of the log's first entry."""
    created = db.scalar(text("SELECT detail FROM audit WHERE id = 1 AND action = 'create'"))
    for name, value in json.loads(created or "{}").get("policy", {}).items():
        if name not in _COULD_CHANGE and (stated := getattr(config.policy, name, value)) != value:
            raise DamageError(
                f"The gallery's settings were edited: {name} is {json.dumps(stated)}, and it was "
                f"created with {json.dumps(value)}. Put that back in gallery.json."
            )


def _change_tables(db: Connection, vector_size: int) -> None:
    for statement in (
        "DROP TABLE state",
        "ALTER TABLE records RENAME TO old_records",
        "ALTER TABLE audit ADD COLUMN generation INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE replies ADD COLUMN generation INTEGER NOT NULL DEFAULT 0",
        f"ALTER TABLE free_slots ADD COLUMN size INTEGER NOT NULL DEFAULT {vector_size}",
    ):
        db.exec_driver_sql(statement)
    for table in (schema.state, schema.audit_end, schema.records, schema.cameras):
        table.create(db)
    for index in (*schema.audit.indexes, *schema.free_slots.indexes):
        index.create(db)


def _move_records(store: Store, db: Connection, config: GalleryConfig) -> None:
    cost, after = config.policy.record_mechanism(config.dim).cost, 0
    while page := [
        rows.Record(number, 0, slot, track, camera, time, age_from, bytes.fromhex(digest)[:16])
        for number, slot, track, camera, time, age_from, digest in db.execute(
            _OLD_RECORDS, {"after": after}
        )
    ]:
        rows.insert(store, db, page)
        cameras.count(store, db, page, 1)
        accounts = TrackAccounts(store, db, page)
        for number in range(len(page)):
            accounts.move_from_name(number, cost)
        accounts.save(db)
        journal.changes(db).spent.clear()  # An older database is migrated again, to the same end.
        after = page[-1].sequence
    db.exec_driver_sql("DROP TABLE old_records")
