"""Task features as numbers: the one encoding, for training and for production.

A number stays as it is and a flag is 0 or 1. A category gets a 0/1 column for each frequent level
but the commonest, which is the baseline; rare and unseen levels count as the baseline. A missing
value takes the training mean, and gets a column of its own where it is frequent in training.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from switchpoint.schemas.model import INTERCEPT, Column

Value = float | bool | str | None
Features = Mapping[str, Value]

MIN_TASKS = 3
"""A level, or a feature's absence, needs this many training tasks to get a column."""
MAX_LEVELS = 30


def learn_columns(tasks: Sequence[Features]) -> list[Column]:
    """The columns for these training tasks. A feature that never varies gets none."""
    columns: list[Column] = []
    for feature in sorted({name for task in tasks for name in task}):
        values = [value for task in tasks if not _is_missing(value := task.get(feature))]
        if any(isinstance(value, str) for value in values):
            columns += _level_columns(feature, values)
        else:
            columns += _number_column(feature, values)
        if min(len(values), len(tasks) - len(values)) >= MIN_TASKS:
            columns.append(Column(name=f"{feature} missing", feature=feature, kind="missing"))
    return _with_distinct_names(columns)


def encode(columns: Sequence[Column], features: Features) -> list[float]:
    """x for one task, in the order of `columns`. Features that they do not name are ignored."""
    return [_read(column, features.get(column.feature)) for column in columns]


def linear(
    coefficients: Mapping[str, float], columns: Sequence[Column], features: Features
) -> float:
    """coefficients·[1, x], as for a model's `gamma` or `beta`."""
    terms = zip(columns, encode(columns, features), strict=True)
    return coefficients[INTERCEPT] + sum(coefficients[column.name] * x for column, x in terms)


def level_of(value: Value) -> str:
    """A value as a category, spelt the same whether it arrived as 3, 3.0 or "3"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _read(column: Column, value: Value) -> float:
    if column.kind == "missing":
        return float(_is_missing(value))
    if value is None or _is_missing(value):
        return column.fill
    if column.kind == "level":
        return float(level_of(value) == column.level)
    return _parse(value, column.fill) if isinstance(value, str) else float(value)


def _parse(text: str, fill: float) -> float:
    """A number or flag that reached production as text, in a header for instance."""
    if (flag := text.strip().lower()) in ("true", "false"):
        return float(flag == "true")
    try:
        number = float(text)
    except ValueError:
        return fill
    return number if math.isfinite(number) else fill


def _is_missing(value: Value) -> bool:
    return value is None or value == "" or (isinstance(value, float) and not math.isfinite(value))


def _number_column(feature: str, values: Sequence[Value]) -> list[Column]:
    numbers = [float(value) for value in values if value is not None]
    if len(set(numbers)) < 2:
        return []
    mean = math.fsum(numbers) / len(numbers)
    return [Column(name=feature, feature=feature, kind="number", fill=mean)]


def _level_columns(feature: str, values: Sequence[Value]) -> list[Column]:
    counts = Counter(map(level_of, values))
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    return [
        Column(
            name=f"{feature}={level}",
            feature=feature,
            kind="level",
            level=level,
            fill=counts[level] / len(values),
        )
        for level in sorted(ranked[1:MAX_LEVELS])
        if counts[level] >= MIN_TASKS
    ]


def _with_distinct_names(columns: Sequence[Column]) -> list[Column]:
    taken = {INTERCEPT}
    distinct = []
    for column in columns:
        name = column.name
        while name in taken:
            name = f"x_{name}"
        taken.add(name)
        distinct.append(column.model_copy(update={"name": name}))
    return distinct
