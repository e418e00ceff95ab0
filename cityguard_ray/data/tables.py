"""CSV and Parquet tables, read as spreadsheets and people really save them."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import pyarrow as pa
import pyarrow.parquet as pq

from cityguard_ray.data.times import parse_time
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text

_HEADER_SEARCH_ROWS = 20


@dataclass(frozen=True)
class Row:
    """Cells stay text, so `007` is not `7` and `NA` is a name. Empty cells are None."""

    file: Path
    number: int
    cells: dict[str, str | None]

    def text(self, column: str) -> str | None:
        return self.cells.get(column)

    def real(self, column: str) -> float | None:
        if (text := self.text(column)) is None:
            return None
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text) and column not in ("lat", "lon"):
            self.fail(column, f"{text!r} is ambiguous. Use a decimal point and no thousands mark.")
        plain = re.sub(r"[\s']", "", text.replace("\N{MINUS SIGN}", "-"))
        if "," in plain and "." in plain:
            plain = plain.replace(min(",.", key=plain.rindex), "")
        try:
            value = float(plain.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            self.fail(column, f"{text!r} is not a number. Correct it, or leave the cell empty.")
        return value

    def time(self, column: str) -> float | None:
        if (text := self.text(column)) is None:
            return None
        try:
            return parse_time(text)
        except InputError as error:
            self.fail(column, str(error))

    def fail(self, column: str, problem: str) -> NoReturn:
        raise InputError(f"{self.file}, row {self.number}, column {column}: {problem}")


def column_name(header: str) -> str:
    return header.strip().lower()


def read_rows(path: Path, key_column: str) -> list[Row]:
    """Read a table whose header holds `key_column`."""
    if path.suffix.lower() not in (".parquet", ".pq"):
        return list(_csv_rows(path, key_column))
    table = read_parquet(path)
    if key_column not in table.column_names:
        raise InputError(f"{path} has no {key_column!r} column. Add one.")
    return arrow_rows(path, table)


def read_parquet(path: Path) -> pa.Table:
    try:
        table = pq.read_table(path)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    return table.rename_columns([column_name(name) for name in table.column_names])


def arrow_rows(path: Path, table: pa.Table) -> list[Row]:
    records = table.to_pylist() if table.num_columns else [{}] * table.num_rows
    return [
        Row(path, number, {name: _cell(value) for name, value in record.items()})
        for number, record in enumerate(records, start=1)
    ]


def _cell(value: object) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas turns whole numbers with gaps into floats.
    return str(value).strip() or None


def _csv_rows(path: Path, key_column: str) -> Iterator[Row]:
    text = read_text(path)
    try:
        delimiter, header_number, header = _find_header(path, text, key_column)
        for number, cells in _records(text, delimiter):
            if number <= header_number or not any(cell.strip() for cell in cells):
                continue
            if [column_name(cell) for cell in cells] == header:
                continue  # Files that were joined end to end repeat their header.
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, row {number} has more cells than the header. "
                    f"Put quotes around values that hold {delimiter!r}."
                )
            padded = cells + [""] * len(header)
            named = {name: _cell(cell) for name, cell in zip(header, padded, strict=False) if name}
            yield Row(path, number, named)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    stream = io.StringIO(text, newline="")
    return enumerate(csv.reader(stream, delimiter=delimiter, skipinitialspace=True), start=1)


def _find_header(path: Path, text: str, key_column: str) -> tuple[str, int, list[str]]:
    candidates = []
    for delimiter in ",;\t|":
        for number, cells in _records(text, delimiter):
            if number > _HEADER_SEARCH_ROWS:
                break
            if key_column in (header := [column_name(cell) for cell in cells]):
                candidates.append((delimiter, number, header))
    if not candidates:
        raise InputError(f"{path} has no header row with a {key_column!r} column. Add one.")
    best = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
    if repeated := [name for name in best[2] if name and best[2].count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    return best
