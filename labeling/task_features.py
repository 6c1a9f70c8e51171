"""Task features as the x_ columns of records, and back."""

from collections.abc import Sequence

import polars as pl

from switchpoint.policy.features import Features, Value, level_of

PREFIX = "x_"


def feature_columns(tasks: Sequence[Features], names: Sequence[str]) -> list[pl.Series]:
    """A column a feature, as the task file gave it: flags, numbers, or else text."""
    return [_column(PREFIX + name, [task.get(name) for task in tasks]) for name in names]


def features_in(records: pl.DataFrame) -> list[Features]:
    """Each record's task features."""
    columns = [name for name in records.columns if name.startswith(PREFIX)]
    names = [name.removeprefix(PREFIX) for name in columns]
    rows = records.select(columns).rows() if columns else [()] * len(records)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _column(name: str, values: list[Value]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    if str in kinds:
        return pl.Series(name, [None if v is None else level_of(v) for v in values], pl.String)
    if kinds == {bool}:
        return pl.Series(name, values, pl.Boolean)
    return pl.Series(name, [None if v is None else float(v) for v in values], pl.Float64)
