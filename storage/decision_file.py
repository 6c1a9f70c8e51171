"""A file of shadow decisions, in the columns of the `decisions` view."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from switchpoint.schemas.errors import UserError
from switchpoint.storage.rows import Row, as_flag, as_number, as_text, read_rows, row_error

Value = TypeVar("Value")

_COLUMNS = ("confidence", "correct", "llm_correct")
_OPTIONAL = (*_COLUMNS, "task_id", "group", "arm", "saves_call")


class FileDecision(NamedTuple):
    point: str
    cluster: str | None  # the group, else the task
    confidence: float | None  # None where the row cannot be used
    correct: bool
    llm_correct: bool


def read_decisions(path: Path, arm: str | None = None) -> list[FileDecision]:
    """The file's decisions; where it has an `arm` column, those of one arm."""
    decisions, arms = [], set()
    for line, row in read_rows(path, required=["point"], optional=_OPTIONAL):
        try:
            row_arm = (_cell(row, "arm", as_text) or "").lower()
            arms.add(row_arm)
            if arm is None or row_arm == arm:
                decisions.append(_decision(row))
        except ValueError as error:
            raise row_error(path, line, str(error)) from None
    if arm is None and len(arms) > 1:
        raise UserError(f"{path}: it holds the decisions of several arms; pick one with --arm")
    if not decisions:
        raise UserError(f"{path}: it holds no decisions" + (f" with arm {arm}" if arm else ""))
    return decisions


def _decision(row: Row) -> FileDecision:
    if missing := [name for name in _COLUMNS if name not in row]:
        raise ValueError(f"no {missing[0]!r} (it has {', '.join(map(repr, row)):.200})")
    point = _cell(row, "point", as_text) or ""
    cluster = _cell(row, "group", as_text) or _cell(row, "task_id", as_text)
    confidence = _cell(row, "confidence", as_number)
    correct, llm_correct = _cell(row, "correct", as_flag), _cell(row, "llm_correct", as_flag)
    if confidence is not None and not 0 <= confidence <= 1:
        raise ValueError(f"confidence: {confidence:g} is not between 0 and 1")
    if correct is None or _cell(row, "saves_call", as_flag) is False:
        confidence = None
    # With no label to judge it by, the LLM's choice is the right one.
    return FileDecision(point, cluster, confidence, bool(correct), llm_correct is not False)


def _cell(row: Row, name: str, convert: Callable[[object], Value]) -> Value | None:
    if row.get(name) in (None, ""):
        return None
    try:
        return convert(row[name])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
