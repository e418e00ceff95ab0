"""Save a manifest, so that every command reads back what was saved."""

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
from cityguard_ray.runtime.storage import Location, Place, for_output


def require_manifest_file(place: Place, overwrite: bool = False) -> None:
    """Make the checks of `write_manifest`, as a command does before its long work."""
    if Path(place).suffix.lower() != ".csv" and not is_parquet(Path(place)):
        raise InputError(f"Cannot save a manifest as {place}. End its name in .csv or .parquet.")
    require_output_file(place, overwrite)


def write_manifest(manifest: Manifest, path: Place, *, overwrite: bool = False) -> None:
    """Save a manifest, with its paths relative to the new file.

    Args:
        manifest: The rows to save. Its camera map and protocol are not saved.
        path: A file or URI that ends in `.csv` or `.parquet`.
        overwrite: Whether to replace that file.

    Raises:
        InputError: The file exists, or lies in another store than the images.
    """
    require_manifest_file(out := for_output(path), overwrite)
    source, root = _address((manifest.location or Location(manifest.root)).at(manifest.root))
    target, folder = _address(out.at(out.path.parent))
    if source != target:
        raise InputError(
            f"A manifest in {target} cannot name images in {source}. Save it where they are."
        )
    relative = cache(lambda name: Path(os.path.relpath(root / name, folder)).as_posix())
    table = manifest.with_text("path", map(relative, manifest.text("path"))).table
    usual = {*TEXT_COLUMNS, *NUMBER_COLUMNS, "frame"} - {"path"}
    unused = [n for n in table.column_names if n in usual and table[n].null_count == len(table)]
    table = table.drop_columns(unused if len(table) else [])
    with atomic(out.path) as scratch:
        (_write_parquet if is_parquet(out.path) else _write_csv)(table, scratch)
    out.upload()


def _address(folder: Location) -> tuple[str, Path]:
    """Return the store and the path within it, since a URI's copy is gone after the command."""
    if folder.bucket:
        return folder.bucket, "/" / folder.path.relative_to(folder.copy)
    return "this machine's folders", folder.path.resolve()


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
