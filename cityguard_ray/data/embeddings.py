"""Keep embeddings beside their manifest rows, in memory and as Parquet."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityguard_ray.data.manifest import Manifest, parse_record
from cityguard_ray.data.parsing.parquet import open_parquet
from cityguard_ray.data.parsing.tables import arrow_rows, column_name, read_parquet
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic

FORMAT_VERSION = 1
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Embeddings:
    """Embeddings are a manifest's clean unit vectors, as float32 of shape (rows, dim)."""

    manifest: Manifest
    vectors: np.ndarray
    fingerprint: str | None = None

    def take(self, rows: np.ndarray) -> Self:
        """Select rows. Consecutive ones share their vectors, as a city's may fill gigabytes."""
        rows = np.arange(len(self.vectors))[rows]
        is_run = len(rows) and (np.diff(rows) == 1).all()
        vectors = self.vectors[rows[0] : rows[-1] + 1] if is_run else self.vectors[rows]
        return type(self)(self.manifest.take(rows), vectors, self.fingerprint)

    def split(self, *names: str) -> Self:
        return self.take(np.isin(self.manifest.text("split"), names))

    def mean_of_tracks(self) -> Self:
        """Average each track's rows, for files whose model and temporal graph are not at hand."""
        groups = self.manifest.tracks()
        means = np.stack([self.vectors[rows].mean(axis=0) for rows in groups])
        first_rows = self.manifest.take([rows[0] for rows in groups])
        return type(self)(first_rows, unit(means), self.fingerprint)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def write_embeddings(embeddings: Embeddings, path: str | Path) -> None:
    vectors = embeddings.vectors
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    table = embeddings.manifest.table.append_column("embedding", column).replace_schema_metadata(
        {"format_version": str(FORMAT_VERSION), "fingerprint": embeddings.fingerprint or ""}
    )
    with atomic(Path(path)) as scratch:
        pq.write_table(table, scratch, use_dictionary=embeddings.manifest.table.column_names)


def read_embeddings(path: str | Path) -> Embeddings:
    path = Path(path)
    with open_parquet(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        columns = [name for name in schema.names if column_name(name) == "embedding"]
        if not (columns and rows):
            raise InputError(
                f"{path} has no rows with an 'embedding' column. Write it with `embed`."
            )
        vectors = _vectors(path, file.iter_batches(_ROWS_AT_ONCE, columns=columns), rows)
    described = arrow_rows(path, read_parquet(path, "embedding"))
    records = [parse_record(row, pixels=False) for row in described]
    manifest = Manifest.from_records(records, path.resolve().parent, "embeddings")
    if manifest.distinct("identity") and not manifest.distinct("split"):
        manifest = with_seeded_split(manifest)
    fingerprint = (schema.metadata or {}).get(b"fingerprint", b"").decode()
    return Embeddings(manifest, vectors, fingerprint or None)


def _vectors(path: Path, batches: Iterable[pa.RecordBatch], rows: int) -> np.ndarray:
    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row = start + bad.argmax() + 1
            raise InputError(f"{path}, row {row}: the embedding {problem}. Remove it.")

    vectors, start = np.empty((0, 0), np.float32), 0
    for batch in batches:
        try:
            lengths = pc.list_value_length(batch[0]).fill_null(0).to_numpy()
            values = pc.list_flatten(batch[0]).cast(pa.float32(), safe=False)
        except pa.ArrowException:
            raise InputError(
                f"{path}: the 'embedding' column must hold lists of numbers."
            ) from None
        dim = vectors.shape[1] if start else lengths[0]
        refuse(lengths == 0, "is empty")
        refuse(lengths != dim, f"does not have {dim} values, as the first has")
        if not start:
            vectors = np.empty((rows, dim), np.float32)
        part = values.to_numpy(zero_copy_only=False).reshape(-1, dim)
        refuse(~np.isfinite(part).all(axis=1), "holds a value that is not finite")
        refuse(~part.any(axis=1), "is all zeros")
        vectors[start : start + len(part)] = unit(part)
        start += len(part)
    return vectors
