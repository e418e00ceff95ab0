"""The store's tables. None holds a pixel or, unless the mechanism is `none`, a clean vector."""

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

VERSION = 2
metadata = MetaData()
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")

# One row. Writers take turns, so sequence numbers become visible in order.
state = Table(
    "state",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("secret_check", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("audit_length", BigInteger, nullable=False),
    Column("audit_hash", Text, nullable=False),
    Column("audit_seal", Text, nullable=False),
)

# One row, which says where the journal's file should end.
journal = Table(
    "journal",
    metadata,
    Column("length", BigInteger, nullable=False, default=0),
    Column("last_line", LargeBinary, nullable=False, default=b""),
    Column("unknown_since", Text),  # Set by restoring a backup of this time without a journal.
)

records = Table(
    "records",
    metadata,
    Column("sequence", _ROW_ID, primary_key=True),
    Column("track", Text, nullable=False, unique=True),
    Column("camera", Text),
    Column("time", Double),
    Column("age_from", Double, nullable=False, index=True),  # Its time, or when it was added.
    Column("digest", Text, nullable=False),
    Column("slot", BigInteger, nullable=False),
)

# Rows are appended or overwritten in place, and never deleted. A deletion makes SQLite move the
# neighbouring rows, and the stale copies that it leaves would outlive their own erasure.
vectors = Table(
    "vectors",
    metadata,
    Column("slot", _ROW_ID, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)
free_slots = Table("free_slots", metadata, Column("slot", _ROW_ID, primary_key=True))
records_with_vectors = records.join(vectors, records.c.slot == vectors.c.slot)

erasures = Table(
    "erasures",
    metadata,
    Column("sequence", BigInteger, primary_key=True),
    Column("record", BigInteger, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("account", Text, primary_key=True),
    Column("pure", Double, nullable=False),
    Column("mu_squared", Double, nullable=False),
)

replies = Table(
    "replies",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("created", Double, nullable=False, index=True),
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
)

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("time", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("hash", Text, nullable=False),
)


def upgrade(db: Connection) -> None:
    """Version 1 had no journal."""
    if db.execute(state.update().where(state.c.version == 1).values(version=2)).rowcount:
        journal.create(db)
        db.execute(journal.insert())
