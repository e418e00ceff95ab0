"""Saving a manifest, so that every command reads back what was saved."""

import csv
import os
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityguard_ray.data.manifest import NUMBER_COLUMNS, TEXT_COLUMNS, Manifest
from cityguard_ray.data.parsing.parquet import is_parquet
from cityguard_ray.data.parsing.tables import as_inert_text
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, require_output_file
from cityguard_ray.runtime import storage


def require_manifest_file(path: Path | str, overwrite: bool = False) -> None:
    """The checks of `write_manifest`, for a command to make before its long work."""
    path = Path(path)
    if path.suffix.lower() != ".csv" and not is_parquet(path):
        raise InputError(f"Cannot save a manifest as {path}. End its name in .csv or .parquet.")
    require_output_file(path, overwrite)


def write_manifest(manifest: Manifest, path: Path | str, *, overwrite: bool = False) -> None:
    """Write CSV or Parquet, by the suffix, with paths relative to the new file."""
    path = Path(path)
    require_manifest_file(path, overwrite)
    (source, root), (target, folder) = _address(manifest.root), _address(path.parent)
    if source != target:
        raise InputError(
            f"A manifest in {target} cannot name images in {source}. Save it where they are."
        )
    relative = cache(lambda name: Path(os.path.relpath(root / name, folder)).as_posix())
    table = manifest.with_text("path", map(relative, manifest.text("path"))).table
    usual = {*TEXT_COLUMNS, *NUMBER_COLUMNS, "frame"} - {"path"}
    unused = [n for n in table.column_names if n in usual and table[n].null_count == len(table)]
    table = table.drop_columns(unused if len(table) else [])
    with atomic(path) as scratch:
        (_write_parquet if is_parquet(path) else _write_csv)(table, scratch)


def _address(folder: Path) -> tuple[str, Path]:
    """The store, and the path within it. The local copy of a URI is gone after the command."""
    if not storage.is_uri(name := storage.named(str(folder.resolve()))):
        return "this machine's folders", Path(name)
    scheme, _, rest = name.partition("://")
    bucket, _, within = rest.partition("/")
    return f"{scheme}://{bucket}", Path("/", within)


def _write_parquet(table: pa.Table, path: Path) -> None:
    if "time" in table.column_names:
        microseconds = pc.round(pc.multiply(table["time"], 1e6)).cast(pa.int64())
        times = microseconds.cast(pa.timestamp("us", "UTC"))
        table = table.set_column(table.column_names.index("time"), "time", times)
    pq.write_table(table, path)


def _write_csv(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_inert_text, table.column_names))
        for batch in table.to_batches(10_000):
            writer.writerows(
                [_cell(name, value) for name, value in record.items()]
                for record in batch.to_pylist()
            )


def _cell(column: str, value: str | float | None) -> object:
    if isinstance(value, str):
        return as_inert_text(value)
    if column == "time":
        return format_time(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
