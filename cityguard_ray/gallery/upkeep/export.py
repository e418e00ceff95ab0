"""Copy the stored vectors out for other systems.

They cost no ε, and no erasure reaches them.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cityguard_ray.data.embeddings import FORMAT_VERSION
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.files import atomic
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.store import databases, schema
from cityguard_ray.gallery.store.tables import rows

_MAX_IDENTIFIER = 63


def to_parquet(gallery: StoredGallery, path: Path) -> int:
    """With several models, `model` says which rows can be compared, and their sizes may differ."""
    models, count = gallery.config.models, 0
    columns = {"track": pa.string(), "camera": pa.string(), "time": pa.float64()}
    columns |= {"id": pa.string()}
    embedding = pa.list_(pa.float32(), _common_dim(models) or -1)
    layout = pa.schema(
        columns | {"model": pa.string(), "embedding": embedding},
        # Not the model's own fingerprint, so that nothing takes these for its clean vectors.
        {"format_version": str(FORMAT_VERSION), "fingerprint": "noised-" + models[0].fingerprint},
    )
    with atomic(path) as scratch, pq.ParquetWriter(scratch, layout) as writer:
        for model, page in _audited_pages(gallery, models, "parquet"):
            cells = [[getattr(record, name) for record in page] for name in columns]
            vectors = pa.FixedSizeListArray.from_arrays(rows.unpack(page).ravel(), model.dim)
            cells += [[model.fingerprint] * len(page), vectors.cast(embedding)]
            writer.write_table(pa.table(cells, schema=layout))
            count += len(page)
    return count


def to_pgvector(gallery: StoredGallery, url: str, table: str) -> int:
    """Fill a new table in one transaction."""
    address, models, count = databases.store_url(url), gallery.config.models, 0
    kind = f"vector({dim})" if (dim := _common_dim(models)) else "vector"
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
                f"CREATE TABLE {name} (track text NOT NULL, camera text, time timestamptz, "
                f"embedding {kind} NOT NULL, id text PRIMARY KEY, model text NOT NULL)"
            )
            with cursor.copy(f"COPY {name} FROM STDIN") as copy:
                for model, page in _audited_pages(gallery, models, "pgvector"):
                    for row, vector in zip(page, rows.unpack(page).tolist(), strict=True):
                        seen = None if row.time is None else datetime.fromtimestamp(row.time, UTC)
                        cells = row.track, row.camera, seen, str(vector), row.id, model.fingerprint
                        copy.write_row(cells)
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


def _common_dim(models: Sequence[GalleryModel]) -> int | None:
    return models[0].dim if len({model.dim for model in models}) == 1 else None


def _audited_pages(
    gallery: StoredGallery, models: Sequence[GalleryModel], to: str
) -> Iterator[tuple[GalleryModel, list[rows.Record]]]:
    admission.note(gallery, audit.Entry(audit.OPERATOR, "export", detail={"to": to}))
    cutoff = gallery.retention_cutoff
    for model in reversed(models):
        for page in rows.pages(gallery.store, schema.records.c.model == model.number):
            if unexpired := [record for record in page if record.age_from >= cutoff]:
                yield model, unexpired
