"""Write a query's rows as CSV, JSON or Parquet, so that stored text stays text."""

import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO, TypeAlias
from uuid import uuid4

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from switchpoint.schemas.errors import UserError

Rows: TypeAlias = pa.Table | pa.RecordBatchReader

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def export(rows: Rows, path: Path, form: str | None = None) -> int:
    """Write a file that appears whole or not at all, and return its number of rows.

    `form` is `csv`, `json` or `parquet`; the file's suffix decides where it is not given.
    """
    form = form or path.suffix.lower().removeprefix(".")
    if form not in WRITERS:
        raise UserError(f"{path}: cannot tell the format. End the name in .csv, .json or .parquet.")
    partial = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        with partial.open("wb") as sink:
            count = WRITERS[form](rows, sink)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"{path}: cannot write it: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
    return count


def write_csv(rows: Rows, sink: BinaryIO) -> int:
    """Write CSV in which no cell is a spreadsheet formula or holds a terminal escape code."""
    names = [inert(name) for name in rows.schema.names]
    types = [kind if _is_plain(kind) else pa.string() for kind in rows.schema.types]
    count = 0
    with pyarrow.csv.CSVWriter(sink, pa.schema(zip(names, types, strict=True))) as writer:
        for batch in _batches(rows):
            writer.write(pa.record_batch([_csv_column(c) for c in batch.columns], names=names))
            count += batch.num_rows
    return count


def write_json(rows: Rows, sink: BinaryIO) -> int:
    """Write a list of row objects, in ASCII. A repeated column name gets a number."""
    names = _distinct(rows.schema.names)
    count = 0
    sink.write(b"[")
    for batch in _batches(rows):
        for row in batch.rename_columns(names).to_pylist():
            sink.write(b",\n " if count else b"")
            sink.write(json.dumps(plain(row)).encode())
            count += 1
    sink.write(b"]\n")
    return count


def write_parquet(rows: Rows, sink: BinaryIO) -> int:
    """Write Parquet, with every value exactly as it is stored."""
    names = _distinct(rows.schema.names)
    schema = rows.schema.empty_table().rename_columns(names).schema
    count = 0
    with pyarrow.parquet.ParquetWriter(sink, schema, compression="zstd") as writer:
        for batch in _batches(rows):
            writer.write(batch.rename_columns(names))
            count += batch.num_rows
    return count


WRITERS: dict[str, Callable[[Rows, BinaryIO], int]] = {
    "csv": write_csv,
    "json": write_json,
    "parquet": write_parquet,
}


def inert(text: str) -> str:
    """Spell out control characters, and put an apostrophe before what would be a formula."""
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def plain(value: object) -> object:
    """A value from Arrow as JSON can hold it. NaN and infinity become null."""
    match value:
        case float():
            return value if math.isfinite(value) else None
        case None | str() | int():
            return value
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case date() | time():
            return value.isoformat()
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:g}S"
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)


def as_text(value: object) -> str:
    """One cell: text as it is, anything else as JSON."""
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _batches(rows: Rows) -> Iterator[pa.RecordBatch]:
    yield from rows.to_reader(65_536) if isinstance(rows, pa.Table) else rows


def _is_plain(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def _csv_column(column: pa.Array) -> pa.Array:
    if _is_plain(column.type):
        return column
    cells = [None if value is None else inert(as_text(value)) for value in column.to_pylist()]
    return pa.array(cells, pa.string())


def _distinct(names: list[str]) -> list[str]:
    result: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in result or (number and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        result.append(candidate)
    return result
