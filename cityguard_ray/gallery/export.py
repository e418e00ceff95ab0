"""Copies of the stored vectors for other systems. They cost no ε, and no erasure reaches them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Row

from cityguard_ray.data.embeddings import FORMAT_VERSION
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.files import atomic
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.store import databases, vectors

_MAX_IDENTIFIER = 63


def to_parquet(gallery: Gallery, path: Path) -> int:
    dim, count = gallery.config.dim, 0
    columns = {"track": pa.string(), "camera": pa.string(), "time": pa.float64()}
    layout = pa.schema(
        columns | {"embedding": pa.list_(pa.float32(), dim)},
        # Not the model's own fingerprint, so that nothing takes these for its clean vectors.
        {
            "format_version": str(FORMAT_VERSION),
            "fingerprint": "noised-" + gallery.config.fingerprint,
        },
    )
    with atomic(path) as scratch, pq.ParquetWriter(scratch, layout) as writer:
        for page in _audited_pages(gallery, "parquet"):
            cells = [[getattr(row, name) for row in page] for name in columns]
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.unpack(page, dim).ravel(), dim)
            writer.write_table(pa.table([*cells, embeddings], schema=layout))
            count += len(page)
    return count


def to_pgvector(gallery: Gallery, url: str, table: str) -> int:
    """A new table, filled in one transaction."""
    address, dim, count = databases.store_url(url), gallery.config.dim, 0
    if address.drivername == "sqlite":
        raise InputError("Export to a .parquet file, or to postgresql://USER@HOST/DATABASE.")
    if len(checked_text(table, "table").encode()) > _MAX_IDENTIFIER:
        raise InputError(f"Shorten the table's name to {_MAX_IDENTIFIER} bytes.")
    engine = databases.postgres_engine(address)
    import psycopg

    name = psycopg.sql.Identifier(table).as_string()
    try:
        with closing(engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
            cursor.execute(
                f"CREATE TABLE {name} (track text PRIMARY KEY, camera text, time timestamptz, "
                f"embedding vector({dim}) NOT NULL)"
            )
            with cursor.copy(f"COPY {name} FROM STDIN") as copy:
                for page in _audited_pages(gallery, "pgvector"):
                    for row, vector in zip(page, vectors.unpack(page, dim).tolist(), strict=True):
                        seen = None if row.time is None else datetime.fromtimestamp(row.time, UTC)
                        copy.write_row((row.track, row.camera, seen, str(vector)))
                    count += len(page)
            connection.commit()
    except psycopg.errors.DuplicateTable:
        raise ConflictError(f"The table {name} exists. Drop it, or choose a --table.") from None
    except psycopg.Error as error:
        raise CityGuardError(
            f"The export failed: {str(error).splitlines()[0]}. Check that the server runs, has "
            "pgvector installed, and lets this user create a table."
        ) from None
    finally:
        engine.dispose()
    return count


def _audited_pages(gallery: Gallery, to: str) -> Iterator[Sequence[Row]]:
    with gallery.store.write() as db:
        audit.log(gallery.store, db, audit.OPERATOR, "export", to=to)
    return vectors.pages(gallery.store, records.unexpired(gallery))
