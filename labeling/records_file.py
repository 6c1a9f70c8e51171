"""Records from a user's file, in the columns of the `records` view."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from switchpoint.labeling.task_features import feature_columns
from switchpoint.policy.features import Value
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.model import KINDS
from switchpoint.storage import rows as cells
from switchpoint.storage.rows import Row, read_rows, row_error

T = TypeVar("T")

_ENDS = {"interval": ("lower", "upper"), "right": ("lower",)}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}  # as R, pandas and spreadsheets write it


def read_records(path: Path) -> pl.DataFrame:
    """Only `kind` and the bounds that each kind uses are required."""
    rows = dict(read_rows(path, ["kind"], ["task_id", "weight", "cluster"]))
    if not rows:
        raise UserError(f"{path}: there are no records to fit")
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    bounds = _bound_columns(path, header)

    def each(read: Callable[[Row], T]) -> list[T]:
        found = []
        for line, row in rows.items():
            try:
                found.append(read(row))
            except ValueError as error:
                raise row_error(path, line, str(error)) from None
        return found

    frame = pl.DataFrame(
        each(lambda row: _record(row, bounds)),
        schema={"kind": pl.String, "weight": pl.Float64}
        | {f"{end}_{name}": pl.Float64 for end in ("lower", "upper") for name in bounds},
    )
    tasks = [_name(row.get("task_id")) or f"line {line}" for line, row in rows.items()]
    clusters = [_name(r.get("cluster")) or t for r, t in zip(rows.values(), tasks, strict=True)]
    readers = {
        name: _feature_reader(column, rows.values(), cells.is_table(path))
        for name, column in _prefixed(path, header, "x_").items()
    }
    features = each(lambda row: {name: read(row) for name, read in readers.items()})
    return frame.with_columns(
        *feature_columns(features, list(readers)),
        task_id=pl.Series(tasks),
        cluster=pl.Series(clusters),
    ).with_columns(pl.col("weight").fill_null(1 / pl.len().over("task_id")))


def _prefixed(path: Path, header: list[str], prefix: str) -> dict[str, str]:
    """The columns with this prefix, by the rest of their name. A header in capitals is lowered."""
    columns = [column for column in header if column.lower().startswith(prefix)]
    names = [(c if c.startswith(prefix) else c.lower())[len(prefix) :] for c in columns]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path}: the column {prefix}{twice[0]} is there twice")
    return dict(zip(names, columns, strict=True))


def _bound_columns(path: Path, header: list[str]) -> dict[str, dict[str, str]]:
    """Each diagnostic's two columns."""
    lower, upper = _prefixed(path, header, "lower_"), _prefixed(path, header, "upper_")
    if not lower and not upper:
        raise UserError(f"{path}: no lower_<diagnostic> and upper_<diagnostic> columns")
    return {
        name: {"lower": lower.get(name, f"lower_{name}"), "upper": upper.get(name, f"upper_{name}")}
        for name in sorted(lower | upper)
    }


def _record(row: Row, bounds: dict[str, dict[str, str]]) -> Row:
    kind = str(row["kind"]).strip().lower()
    if kind not in KINDS:
        raise ValueError(f"kind is {row['kind']!r:.40}; expected one of {', '.join(KINDS)}")
    record: Row = {"kind": kind}
    if not _is_missing(row.get("weight")):
        record["weight"] = _number(row, "weight")
        if record["weight"] <= 0:
            raise ValueError("weight must be above 0")
    for name, columns in bounds.items():
        for end in _ENDS.get(kind, ()):
            if _is_missing(row.get(columns[end])):
                raise ValueError(f"a record of kind {kind} needs {columns[end]} (0 for no risk)")
            record[f"{end}_{name}"] = _number(row, columns[end])
            if record[f"{end}_{name}"] < 0:
                raise ValueError(f"{columns[end]} is negative, which no diagnostic can be")
        if record.get(f"upper_{name}", math.inf) < record.get(f"lower_{name}", 0):
            raise ValueError(f"{columns['upper']} is below {columns['lower']}")
    return record


def _feature_reader(column: str, rows: Iterable[Row], untyped: bool) -> Callable[[Row], Value]:
    """In a table of text, a column holds flags if all its cells are, and numbers if most are."""
    texts = [str(row[column]) for row in rows if untyped and not _is_missing(row.get(column))]
    flags = bool(texts) and {text.lower() for text in texts} <= {"true", "false"}
    numbers = sum(map(cells.spells_number, texts)) > 0.9 * len(texts)

    def read(row: Row) -> Value:
        value = row.get(column)
        if value is None or (untyped and _is_missing(value)):
            return None
        if flags or isinstance(value, bool):
            return cells.as_flag(value)
        return value if isinstance(value, str) and not numbers else _number(row, column)

    return read


def _number(row: Row, column: str) -> float:
    try:
        return cells.as_number(row[column])
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def _name(value: Any) -> str:
    return "" if value is None else str(value)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in _MISSING)
