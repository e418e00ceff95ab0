"""Read Parquet within limits, since a file of kilobytes can unpack to gigabytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityguard_ray.errors import InputError, TooLargeError

MAX_GROWTH = 1000  # How many times its file's size a table may take in memory.
ALWAYS_ALLOWED = 32_000_000  # Bytes that any table may take.
CELL_BYTES = 100  # About what a cell takes once it is a Python string in a row.
_VALUE_BYTES = 8
_MOST_ROWS_AT_ONCE = 65_536


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def allowed_bytes(path: Path) -> int:
    return max(ALWAYS_ALLOWED, MAX_GROWTH * path.stat().st_size)


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Yield a file whose stated size is within the limit, and which is read as it is asked to."""
    try:
        metadata = pq.read_metadata(path)
        _require_room(path, metadata, _stated_bytes(metadata))
        # Text in lists stays a dictionary, so that it can be measured before it is written out.
        listed = [
            column.path
            for column in metadata.schema
            if column.physical_type == "BYTE_ARRAY" and column.max_repetition_level
        ]
        options = {"read_dictionary": listed, "buffer_size": 1 << 20, "pre_buffer": False}
        with pq.ParquetFile(path, metadata=metadata, **options) as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def read_columns(path: Path, file: pq.ParquetFile, names: Sequence[str]) -> pa.Table:
    """Read in steps, since the stated size counts a text once however many rows repeat it."""
    texts = [chunk for chunk in _chunks(file.metadata) if chunk.physical_type == "BYTE_ARRAY"]
    longest = dict.fromkeys((chunk.path_in_schema for chunk in texts), 0)
    for chunk in texts:
        name = chunk.path_in_schema
        longest[name] = max(longest[name], chunk.total_uncompressed_size)
    step = min(max(1, allowed_bytes(path) // max(1, sum(longest.values()))), _MOST_ROWS_AT_ONCE)
    batches, size = [], 0
    for batch in file.iter_batches(step, columns=names) if names else ():
        size += sum(map(_written_out_bytes, batch.columns))
        _require_room(path, file.metadata, size)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else file.read(names)


def _chunks(metadata: pq.FileMetaData) -> Iterator[pq.ColumnChunkMetaData]:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from map(group.column, range(group.num_columns))


def _stated_bytes(metadata: pq.FileMetaData) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    rows = max(metadata.num_rows, sum(group.num_rows for group in groups))
    widths = {column.path: max(_VALUE_BYTES, column.length or 0) for column in metadata.schema}
    return CELL_BYTES * rows * max(1, metadata.num_columns) + sum(
        chunk.total_uncompressed_size + chunk.num_values * widths[chunk.path_in_schema]
        for chunk in _chunks(metadata)
    )


def _written_out_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_written_out_bytes, array.flatten()))
    return _written_out_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _require_room(path: Path, metadata: pq.FileMetaData, size: int) -> None:
    if size > allowed_bytes(path):
        raise TooLargeError(
            f"{path} would unpack to more than {MAX_GROWTH:,} times its size, in "
            f"{metadata.num_rows:,} row(s). Check that they do not repeat each other. If they are "
            "right, save them as CSV, or without compression and dictionaries."
        )
