"""What differs between two training sets."""

from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

from switchpoint.schemas.training import Manifest


class Change(BaseModel):
    task_id: str
    repeat: int
    change: Literal["added", "removed", "changed"]
    values: dict[str, tuple[Any, Any]] = {}
    """Before and after, for each column that both sets have and that differs."""


class Difference(BaseModel):
    before: str
    after: str
    same_hash: bool
    settings: dict[str, tuple[Any, Any]]
    """The options and versions that differ."""
    columns_added: list[str]
    columns_removed: list[str]
    records: list[Change]
    unchanged: int


def difference(
    first: Manifest, before: pl.DataFrame, second: Manifest, after: pl.DataFrame
) -> Difference:
    shared = [column for column in before.columns if column in after.columns]
    old, new = (
        {(row["task_id"], row["repeat"]): row for row in frame.select(shared).to_dicts()}
        for frame in (before, after)
    )
    changes = [
        _change(key, old.get(key), new.get(key))
        for key in sorted(old | new)
        if old.get(key) != new.get(key)
    ]
    return Difference(
        before=first.id,
        after=second.id,
        same_hash=first.hash == second.hash,
        settings=_differing(*(m.options.model_dump() | m.versions for m in (first, second))),
        columns_added=[column for column in after.columns if column not in shared],
        columns_removed=[column for column in before.columns if column not in shared],
        records=changes,
        unchanged=len(old | new) - len(changes),
    )


def _change(key: tuple[str, int], old: dict[str, Any] | None, new: dict[str, Any] | None) -> Change:
    task_id, repeat = key
    if old is None or new is None:
        return Change(task_id=task_id, repeat=repeat, change="removed" if old else "added")
    return Change(task_id=task_id, repeat=repeat, change="changed", values=_differing(old, new))


def _differing(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {k: (old.get(k), new.get(k)) for k in old | new if old.get(k) != new.get(k)}
