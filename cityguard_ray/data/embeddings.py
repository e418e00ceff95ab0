"""Embeddings beside their manifest rows, in memory and as Parquet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityguard_ray.data.manifest import Manifest, parse_record
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.data.tables import arrow_rows, read_parquet
from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embeddings:
    """Clean unit vectors, float32 (rows, dim), and the fingerprint of their model if known."""

    manifest: Manifest
    vectors: np.ndarray
    fingerprint: str | None = None

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.manifest.take(rows), self.vectors[rows], self.fingerprint)

    def split(self, *names: str) -> Self:
        return self.take(np.isin(self.manifest.text("split"), names))

    def mean_of_tracks(self) -> Self:
        """One row per track, for files whose model and temporal graph are not at hand."""
        groups = self.manifest.tracks()
        means = np.stack([self.vectors[rows].mean(axis=0) for rows in groups])
        first_rows = self.manifest.take([rows[0] for rows in groups])
        return type(self)(first_rows, unit(means), self.fingerprint)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def write_embeddings(embeddings: Embeddings, path: Path) -> None:
    vectors = embeddings.vectors
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    table = embeddings.manifest.table.append_column("embedding", column).replace_schema_metadata(
        {"format_version": str(FORMAT_VERSION), "fingerprint": embeddings.fingerprint or ""}
    )
    with atomic(path) as scratch:
        pq.write_table(table, scratch, use_dictionary=embeddings.manifest.table.column_names)


def read_embeddings(path: Path) -> Embeddings:
    table = read_parquet(path)
    if "embedding" not in table.column_names or not table.num_rows:
        raise InputError(f"{path} has no rows with an 'embedding' column. Write it with `embed`.")
    vectors = _vectors(path, table["embedding"])
    records = [parse_record(row) for row in arrow_rows(path, table.drop_columns("embedding"))]
    manifest = Manifest.from_records(records, path.resolve().parent, "embeddings")
    if manifest.distinct("identity") and not manifest.distinct("split"):
        manifest = with_seeded_split(manifest)
    fingerprint = (pq.read_schema(path).metadata or {}).get(b"fingerprint", b"").decode()
    return Embeddings(manifest, vectors, fingerprint or None)


def _vectors(path: Path, column: pa.ChunkedArray) -> np.ndarray:
    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise InputError(f"{path}, row {bad.argmax() + 1}: the embedding {problem}. Remove it.")

    try:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        values = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException:
        raise InputError(f"{path}: the 'embedding' column must hold lists of numbers.") from None
    refuse(lengths == 0, "is empty")
    refuse(lengths != lengths[0], f"does not have {lengths[0]} values, as the first has")
    vectors = values.reshape(len(lengths), -1)
    refuse(~np.isfinite(vectors).all(axis=1), "holds a value that is not finite")
    refuse(~vectors.any(axis=1), "is all zeros")
    return unit(vectors)
