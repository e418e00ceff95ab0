"""Read CSV and Parquet tables, as spreadsheets and people really save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa

from cityguard_ray.data.parsing import parquet
from cityguard_ray.data.parsing.numbers import decimal_mark, parse_number
from cityguard_ray.data.parsing.times import parse_time, spreadsheet_damage
from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.files import read_text

_HEADER_SEARCH_ROWS = 20
_LENGTH = re.compile(r"(bb(ox)?.)?([xy](.?m(in|ax)|\d)?|[zwh]|left|top|right|bottom|width|height)")
_FORMULA = re.compile(r"(?!-\d+$)'*[=+\-@\s]")  # As a spreadsheet sees it. -1 is only a number.
_KEPT_AS_SPELLED = ("path", "track")  # A disk and a gallery's ledger compare these byte by byte.


@dataclass(frozen=True)
class Row:
    """Cells stay text, so `007` is not `7` and `NA` is a name. Empty cells are None."""

    file: Path | str
    number: int
    cells: dict[str, str | None]
    decimal_mark: str | None = None

    def text(self, column: str) -> str | None:
        return self.cells.get(column)

    def real(self, column: str) -> float | None:
        return self._parsed(column, lambda text: parse_number(text, self.decimal_mark))

    def degrees(self, column: str) -> float | None:
        """They never reach a thousand, so a comma is a decimal mark."""
        return self._parsed(column, lambda text: parse_number(text.rstrip("°").replace(",", ".")))

    def time(self, column: str) -> float | None:
        return self._parsed(column, parse_time)

    def _parsed(self, column: str, parse: Callable[[str], float]) -> float | None:
        if (text := self.text(column)) is None:
            return None
        try:
            return parse(text)
        except InputError as error:
            self.fail(column, str(error))

    def fail(self, column: str, problem: str) -> NoReturn:
        raise InputError(f"{self.file}, row {self.number}, column {column}: {problem}")


def column_name(header: str) -> str:
    return _as_typed(unicodedata.normalize("NFC", header).strip().lstrip("\ufeff")).lower()


def as_inert_text(text: str) -> str:
    """Add the apostrophe that keeps a spreadsheet from running it. Reading takes it off again."""
    return f"'{text}" if _FORMULA.match(text) else text


def _as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read_rows(path: Path, *key_columns: str, remedy: str = "Add one.") -> list[Row]:
    """Read a table whose header holds one of `key_columns`, or refuse it with `remedy`."""
    if parquet.is_parquet(path):
        table = read_parquet(path)
        if not set(key_columns) & set(table.column_names):
            raise InputError(f"{path} has no {key_columns[0]!r} column. {remedy}")
        return _with_sound_times(arrow_rows(path, table))
    if not (rows := _with_sound_times(list(_csv_rows(path, key_columns, remedy)))):
        return rows
    for name in key_columns:
        if (rows[-1].text(name) or "").lower().rstrip(":") in ("total", "sum"):
            rows[-1].fail(name, "this is a row of totals. Delete it.")
    lengths = list(filter(_LENGTH.fullmatch, rows[0].cells))
    mark = decimal_mark(text for row in rows for name in lengths if (text := row.text(name)))
    return [replace(row, decimal_mark=mark) for row in rows] if mark else rows


def memory_rows(data: Sequence[Mapping[str, Any]] | Mapping[str, Any] | pa.Table) -> list[Row]:
    """Read records, a mapping of columns, or whatever Arrow takes as a table."""
    try:
        if isinstance(data, Mapping):
            if any(isinstance(column, str) for column in data.values()):
                raise TypeError("a column is one string")
            records = [
                dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)
            ]
        elif isinstance(data, Sequence):
            records = [{**record} for record in data]
        else:
            records = pa.table(data).to_pylist()
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"The data is not a table: {error}. Give a path, a list of dicts, a dict of lists of "
            "one length, or an Arrow table."
        ) from None
    keys = list(dict.fromkeys(key for record in records for key in record))
    names = [column_name(str(key)) for key in keys]
    _require_distinct("The data", names)
    columns = list(zip(names, keys, strict=True))
    return _with_sound_times(
        [
            Row("The data", number, {name: _cell(name, record.get(key)) for name, key in columns})
            for number, record in enumerate(records, start=1)
        ]
    )


def _with_sound_times(rows: list[Row]) -> list[Row]:
    for column in ("time", "start"):
        if found := spreadsheet_damage([row.text(column) or "" for row in rows]):
            rows[found[0]].fail(column, found[1])
    return rows


def read_parquet(path: Path, without: str | None = None) -> pa.Table:
    with parquet.open_parquet(path) as file:
        wanted = [name for name in file.schema_arrow.names if column_name(name) != without]
        table = parquet.read_columns(path, file, wanted)
    names = [column_name(name) for name in table.column_names]
    _require_distinct(path, names)
    return table.rename_columns(names) if names else table


def arrow_rows(path: Path, table: pa.Table) -> list[Row]:
    records = table.to_pylist() if table.num_columns else [{}] * table.num_rows
    return [
        Row(path, number, {name: _cell(name, value) for name, value in record.items()})
        for number, record in enumerate(records, start=1)
    ]


def _cell(column: str, value: object) -> str | None:
    if not isinstance(value, str) and str(value) in ("None", "nan", "NaT", "<NA>"):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas turns whole numbers with gaps into floats.
    text = str(value).strip()
    # macOS and Windows spell one accented name with different code points.
    return (text if column in _KEPT_AS_SPELLED else unicodedata.normalize("NFC", text)) or None


def _csv_rows(path: Path, key_columns: tuple[str, ...], remedy: str) -> Iterator[Row]:
    if not (text := read_text(path)).strip():
        raise InputError(f"{path} is empty. Save or export it again.")
    try:
        delimiter, header_number, header = _find_header(path, text, key_columns, remedy)
        room = parquet.allowed_bytes(path) // parquet.CELL_BYTES
        for number, cells in _records(text, delimiter):
            if number <= header_number or not any(cell.strip() for cell in cells):
                continue
            if (room := room - len(header)) < 0:  # Short rows are filled up to the header's length.
                raise TooLargeError(
                    f"{path} has {len(header):,} columns, which few rows fill. Delete the others."
                )
            if [column_name(cell) for cell in cells] == header:
                continue  # Files that were joined end to end repeat their header.
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, row {number} has more cells than the header. "
                    f"Put quotes around values that hold {delimiter!r}."
                )
            padded = cells + [""] * len(header)
            named = {
                name: (value := _cell(name, cell)) and _as_typed(value)
                for name, cell in zip(header, padded, strict=False)
                if name
            }
            yield Row(path, number, named)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    stream = io.StringIO(text, newline="")
    return enumerate(csv.reader(stream, delimiter=delimiter, skipinitialspace=True), start=1)


def _find_header(
    path: Path, text: str, key_columns: tuple[str, ...], remedy: str
) -> tuple[str, int, list[str]]:
    candidates = []
    for delimiter in ",;\t|":
        for number, cells in _records(text, delimiter):
            if number > _HEADER_SEARCH_ROWS:
                break
            if set(key_columns) & set(header := [column_name(cell) for cell in cells]):
                candidates.append((delimiter, number, header))
    if not candidates:
        raise InputError(f"{path} has no header row with a {key_columns[0]!r} column. {remedy}")
    best = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
    _require_distinct(path, best[2])
    return best


def _require_distinct(path: Path | str, header: list[str]) -> None:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
