"""Bring a store of an earlier version up to date, in one transaction.

It writes nothing to the journal, and the same store always comes to the same keys. So an older
database or a backup that is migrated later still fits the journal.
"""

import json
import time
from dataclasses import replace
from datetime import datetime
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, Row, select, text

from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.governance.track_accounts import TrackAccounts
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.secrets.vault import DamageError, Vault, decrypt, derive
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.tables import cameras, key_rows, recordings, rows
from cityguard_ray.gallery.store.tables.vectors import VECTOR_TYPE

_COULD_CHANGE = ("shards", "index", "video_url")
_KEPT_OF_CHECKPOINTS = (
    *("camera", "start", "seconds", "tracks", "finished", "video", "boxes_until", "boxes"),
)
_CONFIRMED_SECONDS = 1.5  # After its first frame, by when a stored track is confirmed again.
_JOURNAL_OF_2 = (  # Version 1 knew only SQLite.
    "CREATE TABLE journal (length BIGINT NOT NULL, last_line BLOB NOT NULL, unknown_since TEXT)",
    "INSERT INTO journal VALUES (0, x'', NULL)",
)
_OLD_RECORDS = text(
    "SELECT sequence, slot, track, camera, time, age_from, digest FROM old_records "
    "WHERE sequence > :after ORDER BY sequence LIMIT 5000"
)


def migrate(store: Store, config: GalleryConfig) -> None:
    store.database.make_private()
    with store.locked() as db:
        if (version := store.version(db)) == schema.VERSION:  # Another process was first.
            return
        old = db.execute(text("SELECT * FROM state")).one()
        if version == 1:
            for statement in _JOURNAL_OF_2:
                db.exec_driver_sql(statement)
        _add_tables_of_4(db)
        if version == 3:
            db.execute(schema.state.delete())
            store.initialise(db, _vault_of_3(store, old), old.sequence, old.revision)
        else:
            _from_2(store, db, config, old)
        _take_state_from_log(store, db)


def _from_2(store: Store, db: Connection, config: GalleryConfig, old: Row) -> None:
    """Leave it unsealed."""
    vault = _vault_of_2(store, config, old.secret_check)
    _require_unedited(db, config)
    if not journal.expected_length(db):  # The file was made by the first line.
        store.journal.path.touch(mode=0o600)
    _change_tables(db, config.dim * VECTOR_TYPE.itemsize)
    store.initialise(db, vault, old.sequence)
    end = {"entries": old.audit_length, "head": old.audit_hash, "signature": old.audit_seal}
    db.execute(schema.audit_end.insert().values(**end))
    _move_records(store, db, config)


def _vault_of_2(store: Store, config: GalleryConfig, check: str) -> Vault:
    """Go on keying the digests with the secret itself."""
    for each in store.keyring.secrets():
        vault = Vault(each, each, {0: b""}, config.protected(), name_accounts=True)
        if vault.keyed_hash("secret") == check:
            return vault
    raise store.keyring.refusal()


def _vault_of_3(store: Store, old: Row) -> Vault:
    """Keep the old keys for the values that they sealed, and derive one for all new values."""
    for each in store.keyring.secrets():
        if plain := decrypt(AESGCM(derive(each, b"header")), old.header, b"%d" % old.revision):
            vault = Vault.parsed(each, plain)
            if not (last := vault.generation):
                return vault
            keys = {**vault.keys, last + 1: derive(vault.keys[last], b"format 4")}
            return replace(vault, keys=keys, gcm_until=last, resealing=len(vault.keys) > 1)
    raise store.keyring.refusal()


def _add_tables_of_4(db: Connection) -> None:
    for statement in (
        "ALTER TABLE journal ADD COLUMN revision INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE ledger ADD COLUMN hour INTEGER",
        "ALTER TABLE erasures ADD COLUMN lost_at DOUBLE PRECISION",
        "ALTER TABLE keys ADD COLUMN signature TEXT NOT NULL DEFAULT ''",
    ):
        db.exec_driver_sql(statement)
    for table in (
        schema.audit_start,
        schema.retention,
        schema.recordings,
        schema.camera_status,
        schema.flow_tables,
    ):
        table.create(db)
    for index in (*schema.ledger.indexes, *schema.erasures.indexes):
        index.create(db)
    db.execute(schema.audit_start.insert())


def _take_state_from_log(store: Store, db: Connection) -> None:
    """Find the recordings' progress, the keys that CityGuard made, and the last known time."""
    log, made = schema.audit, {}
    wanted = log.c.action.in_(["recording", "create-key", "revoke-key"])
    query, after = select(log).where(wanted).order_by(log.c.id).limit(audit.MAX_PAGE), 0
    while page := db.execute(query.where(log.c.id > after)).mappings().all():
        for row in page:
            detail, after = json.loads(audit.opened(store, row)["detail"]), row["id"]
            if row["action"] == "recording":
                recordings.save(store, db, _checkpoint_of_3(detail))
            else:
                made[detail["name"]] = detail
    keys = schema.keys
    for key in db.execute(select(keys).where(keys.c.revoked.is_(None))).mappings().all():
        if all(made.get(key["name"], {}).get(n) == key[n] for n in ("role", "budget", "quota")):
            signed = keys.update().values(signature=key_rows.signature(store, key))
            db.execute(signed.where(keys.c.name == key["name"]))
    last = db.execute(select(log.c.time).order_by(log.c.id.desc()).limit(1)).scalar_one()
    trusted = min(datetime.fromisoformat(last).timestamp(), time.time())
    db.execute(schema.retention.insert().values(trusted=trusted))


def _checkpoint_of_3(logged: dict[str, Any]) -> recordings.Checkpoint:
    """Turn frames into seconds. The settings were those of another tracker, and bind nothing."""
    step, tracks = logged["seconds"] / max(logged["frames"] - 1, 1), logged["tracks"]
    last_confirmed = logged["last_start"] * step + _CONFIRMED_SECONDS if tracks else -1
    return recordings.Checkpoint(
        until=max(last_confirmed, logged["last_end"] * step or -1),
        used=tracks > 0,
        **{name: logged[name] for name in _KEPT_OF_CHECKPOINTS if name in logged},
    )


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
