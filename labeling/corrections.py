"""What a user may say of a window or an outcome, and the file that says it in bulk."""

from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from switchpoint.storage.rows import Row, as_number, as_text, read_rows, row_error

WindowAction = Literal["set", "reject", "undo"]
OutcomeAction = Literal["success", "failure", "exclude", "undo"]

_NUMBERS = ("repeat", "a", "b")
_WORDS = ("action", "arm")
_TEXTS = ("why", "author")


class Correction(BaseModel):
    """Of an outcome if it names an `arm`, else of a window; `a` and `b` are checkpoints.

    With no action, it sets the window where that differs from the present one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    task_id: str
    action: WindowAction | OutcomeAction | None = None
    a: int | None = None
    b: int | None = None
    arm: Literal["cheap", "strong"] | None = None
    repeat: int | None = None
    why: str | None = None
    author: str | None = None

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.arm and self.action not in get_args(OutcomeAction):
            raise ValueError("with an arm, the action is success, failure, exclude or undo")
        if not self.arm and self.action not in (None, *get_args(WindowAction)):
            raise ValueError(f"the action {self.action} needs an arm: cheap or strong")
        if self.action not in (None, "set"):
            if self.a is not None or self.b is not None:
                raise ValueError(f"the action {self.action} takes no a or b")
        elif self.a is not None and self.b is not None:
            if self.a > self.b:
                raise ValueError(f"the window starts at {self.a}, after its end at {self.b}")
        elif self.action or self.a is not None or self.b is not None:
            raise ValueError("a window needs both a and b")
        return self


def read_corrections(path: Path) -> list[tuple[int, Correction]]:
    """(line, correction) for each row. Other columns, as in an exported view, are ignored."""
    found = []
    for line, row in read_rows(path, ["task_id"], [*_NUMBERS, *_WORDS, *_TEXTS]):
        try:
            found.append((line, _correction(row)))
        except ValueError as error:
            raise row_error(path, line, cause_of(error)) from None
    return found


def cause_of(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    if first["loc"][:1] == ("action",):
        actions = dict.fromkeys((*get_args(WindowAction), *get_args(OutcomeAction)))
        return f"the action {first['input']!r:.40} is none of {', '.join(actions)}"
    return "".join(f"{name}: " for name in first["loc"]) + first["msg"].removeprefix(
        "Value error, "
    )


def _correction(row: Row) -> Correction:
    if not row.keys() & {"action", "a", "b"}:
        raise ValueError("there is no column `action`, nor `a` and `b`")
    given = {name: value for name, value in row.items() if value not in (None, "")}
    fields: Row = {name: as_text(given[name]) for name in ("task_id", *_TEXTS) if name in given}
    fields |= {name: as_text(given[name]).lower() for name in _WORDS if name in given}
    if fields.get("action") not in (None, "set"):  # an exported row still has its old window
        given = {name: value for name, value in given.items() if name not in ("a", "b")}
    fields |= {name: _whole(name, given[name]) for name in _NUMBERS if name in given}
    return Correction(**fields)


def _whole(name: str, value: object) -> int:
    try:
        if (number := as_number(value)).is_integer():
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"{name} is {value!r:.40}, which is not a whole number")
