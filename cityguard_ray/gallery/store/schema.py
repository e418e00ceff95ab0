"""Define the store's tables.

None holds a pixel or, unless the mechanism is `none`, a clean vector.

A row's `generation` names the key that seals it, and is 0 if none does.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

VERSION = 4
metadata = MetaData()
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")

# One row. Writers take turns, so sequence numbers become visible in order.
state = Table(
    "state",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    Column("revision", Integer, nullable=False),  # Of the header, so that a change is noticed.
    Column("header", LargeBinary, nullable=False),  # The keys and settings, under the secret.
)

# One row, apart from `state`, so that logging a search waits for no writer's row lock.
audit_end = Table(
    "audit_end",
    metadata,
    Column("entries", BigInteger, nullable=False),
    Column("head", Text, nullable=False),
    Column("signature", Text, nullable=False),
)

# One row, which says where the log starts if its first entries are archived.
audit_start = Table(
    "audit_start",
    metadata,
    Column("entries", BigInteger, nullable=False, default=0),
    Column("head", Text, nullable=False, default=""),
    Column("signature", Text, nullable=False, default=""),
)

# One row: what `clock` believes, and how much has been forgotten.
retention = Table(
    "retention",
    metadata,
    Column("trusted", Double, nullable=False),
    Column("doubted_from", Double),
    Column("doubted_to", Double),
    Column("accounts_from", Integer, nullable=False, default=0),  # No earlier hour has accounts.
    Column("records_from", BigInteger, nullable=False, default=0),  # All lower numbers are erased.
)

# One row, which says where the journal's file should end.
journal = Table(
    "journal",
    metadata,
    Column("length", BigInteger, nullable=False, default=0),
    Column("last_line", LargeBinary, nullable=False, default=b""),
    Column("unknown_since", Text),  # Set by restoring a backup of this time without a journal.
    Column("revision", Integer, nullable=False, default=1),  # Of the last header that it was given.
)

records = Table(
    "records",
    metadata,
    Column("sequence", _ROW_ID, primary_key=True),
    Column("model", Integer, nullable=False, index=True),
    Column("track_digest", Text, nullable=False),
    Column("hour", Integer, nullable=False, index=True),  # The one that its age runs from.
    Column("aged_from_adding", Boolean, nullable=False, index=True),  # And not from its time.
    Column("slot", BigInteger, nullable=False),
    Column("generation", Integer, nullable=False),  # Also of its vector.
    Column("details", LargeBinary, nullable=False),
    Index("ix_records_track", "track_digest", "hour"),
)

cameras = Table(
    "cameras",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("generation", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

camera_status = Table(
    "camera_status",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("generation", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

recordings = Table(
    "recordings",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("camera", Text, nullable=False),  # A keyed digest, as is `files`.
    Column("first_hour", Integer, nullable=False),
    Column("last_hour", Integer, nullable=False, index=True),
    Column("files", Text, index=True),
    Column("generation", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Index("ix_recordings_camera", "camera", "last_hour"),
)

# Rows are appended or overwritten in place, and never deleted. A deletion makes SQLite move the
# neighbouring rows, and the stale copies that it leaves would outlive their own erasure.
vectors = Table(
    "vectors",
    metadata,
    Column("slot", _ROW_ID, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)
free_slots = Table(
    "free_slots",
    metadata,
    Column("slot", _ROW_ID, primary_key=True),
    Column("size", Integer, nullable=False),
    Index("ix_free_slots_size", "size", "slot"),
)
records_with_vectors = records.join(vectors, records.c.slot == vectors.c.slot)

erasures = Table(
    "erasures",
    metadata,
    Column("sequence", BigInteger, primary_key=True),
    Column("record", BigInteger, nullable=False, index=True),
    Column("lost_at", Double, index=True),  # Set if a rollback took the record, and no erasure.
)

ledger = Table(
    "ledger",
    metadata,
    Column("account", Text, primary_key=True),
    Column("pure", Double, nullable=False),
    Column("mu_squared", Double, nullable=False),
    Column("hour", Integer, index=True),  # Of a track's time. An account without one is for good.
)

replies = Table(
    "replies",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("created", Double, nullable=False, index=True),
    Column("payload", LargeBinary, nullable=False),
    Column("generation", Integer, nullable=False),
)

flow_tables = Table(
    "flow_tables",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("question", Text, nullable=False),
    Column("since", Double, nullable=False, index=True),
    Column("until", Double, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("budget", Double, nullable=False),
    Column("quota", Integer, nullable=False),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
    Column("quota_day", Integer, nullable=False, default=0),
    Column("quota_used", Integer, nullable=False, default=0),
    Column("signature", Text, nullable=False),
)

# A sealed entry has an empty `purpose`, and both texts in its `detail`.
audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("time", Text, nullable=False, index=True),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Index("ix_audit_actor", "actor", "id"),
    Index("ix_audit_action", "action", "id"),
)
