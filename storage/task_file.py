"""Task files: rows in, checked tasks out."""

import re
from collections.abc import Iterator
from pathlib import Path

import orjson
from pydantic import ValidationError

from switchpoint.schemas.task import Feature, Split, Task
from switchpoint.storage.rows import (
    Row,
    as_number,
    as_text,
    is_table,
    read_rows,
    row_error,
    spells_number,
)

SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
}
FEATURE_COLUMN = "features."
_MISSING = {"na", "n/a", "#n/a", "nan", "null"}
_LEADING_ZERO = re.compile(r"0\d")


def read_tasks(path: Path) -> Iterator[Task]:
    """Stream a file's tasks. A bad row or a repeated id raises UserError with its line."""
    untyped = is_table(path)
    first_lines: dict[str, int] = {}
    kinds: dict[str, tuple[Feature, int]] = {}
    for line, row in read_rows(path, ("id", "prompt"), ("split", "group", "features")):
        try:
            task = _task(row, untyped)
            _check_kinds(task, line, kinds)
        except ValidationError as error:
            fault = error.errors()[0]
            raise row_error(path, line, f"{fault['loc'][0]}: {fault['msg']}") from None
        except ValueError as error:
            raise row_error(path, line, str(error)) from None
        if task.id in first_lines:
            cause = f"duplicate id {task.id!r}, first used on line {first_lines[task.id]}"
            raise row_error(path, line, cause)
        first_lines[task.id] = line
        yield task


def _task(row: Row, untyped: bool) -> Task:
    if str(row["prompt"]).isspace():
        raise ValueError("the prompt is empty")
    return Task(
        id=_name(row, "id") or "",
        prompt=row.pop("prompt"),
        split=_split(_name(row, "split")),
        group=_name(row, "group"),
        features=_features(row, untyped),
        data=row,
    )


def _name(row: Row, field: str) -> str | None:
    value = row.pop(field, None)
    try:
        return None if value is None else as_text(value) or None
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


def _split(name: str | None) -> Split | None:
    if name is not None and name.lower() not in SPLITS:
        raise ValueError(f"split: {name!r} is not train, dev or test")
    return None if name is None else SPLITS[name.lower()]


def _features(row: Row, untyped: bool) -> dict[str, Feature]:
    """Take the `features` object and any `features.<name>` columns out of the row."""
    found = _feature_object(row.pop("features", None))
    for column in [name for name in row if name.lower().startswith(FEATURE_COLUMN)]:
        name, value = column[len(FEATURE_COLUMN) :], row.pop(column)
        try:
            found[name] = _typed(value) if untyped and value is not None else value
        except ValueError as error:
            raise ValueError(f"feature {name!r}: {error}") from None
    return {
        name.strip(): _feature(name, value)
        for name, value in found.items()
        if value is not None and value != ""
    }


def _feature_object(value: object) -> Row:
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError as error:
            raise ValueError(f"features: not JSON ({error.msg})") from None
    if value is None or value == "":
        return {}
    if not isinstance(value, dict):
        raise ValueError(f'features: expected an object such as {{"rows": 12}}, not {value!r:.40}')
    return value


def _typed(cell: str) -> Feature | None:
    """Read a CSV cell as a flag, a number or a category. Codes such as 007 are categories."""
    lower = cell.lower()
    if lower in ("true", "false"):
        return lower == "true"
    if lower in _MISSING:
        return None
    return as_number(cell) if spells_number(cell) and not _LEADING_ZERO.match(cell) else cell


def _feature(name: str, value: object) -> Feature:
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, int | float):
        return float(value)
    raise ValueError(f"feature {name!r}: {value!r:.40} is not a number, flag or category")


def _check_kinds(task: Task, line: int, kinds: dict[str, tuple[Feature, int]]) -> None:
    """One stray "12 kg" would turn a numeric feature into hundreds of categories."""
    words = {float: "a number", bool: "a flag", str: "a category"}
    for name, value in task.features.items():
        first, first_line = kinds.setdefault(name, (value, line))
        if type(first) is not type(value):
            raise ValueError(
                f"feature {name!r} is {words[type(value)]} here ({value!r:.40}) but "
                f"{words[type(first)]} on line {first_line} ({first!r:.40}); "
                "give it one kind throughout"
            )
