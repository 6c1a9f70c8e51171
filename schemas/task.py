"""What an agent is given and what it gives back."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, field_validator

from switchpoint.schemas import jsontext

Split = Literal["train", "dev", "test"]
Feature = bool | float | str

_SPLIT_ENDS: tuple[tuple[float, Split], ...] = ((0.5, "train"), (0.75, "dev"))


class Task(BaseModel):
    """One row of the task file. Fields that Switchpoint does not know arrive in `data`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str = Field(min_length=1)
    prompt: str
    split: Split | None = None
    group: str | None = None
    features: dict[str, Feature] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)

    @field_validator("id", "group", mode="before")
    @classmethod
    def _as_text(cls, name: object) -> object:
        """7 and "7" are one name, as in a task file."""
        plain = isinstance(name, Integral | UUID) and not isinstance(name, bool)
        return str(name) if plain else name

    @cached_property
    def digest(self) -> str:
        """The identity of the work: split, group and features are no part of it.

        Nor are empty cells and the spelling of whole numbers, which change when a column is
        added for other tasks or the file is saved in another format.
        """
        data = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in self.data.items()
            if value is not None and value != ""
        }
        return jsontext.digest(self.id, self.prompt, data)

    @property
    def part(self) -> Split:
        """The task's split, or else one drawn from a stable hash of its group or id."""
        if self.split:
            return self.split
        unit = hashlib.sha256((self.group or self.id).encode()).digest()
        draw = int.from_bytes(unit[:8]) / 2**64
        return next((split for end, split in _SPLIT_ENDS if draw < end), "test")

    def row(self, source: str) -> jsontext.Json:
        """This task as a row of the `tasks` table."""
        return {
            "source": source,
            "task_id": self.id,
            "digest": self.digest,
            "prompt": self.prompt,
            "split": self.part,
            "group": self.group,
            "features": jsontext.dumps(self.features).decode(),
            "data": jsontext.dumps(self.data).decode(),
            "removed": False,
        }

    @classmethod
    def from_row(cls, row: jsontext.Json) -> "Task":
        """The task in a row of the `tasks` view."""
        return cls(
            id=row["task_id"],
            prompt=row["prompt"],
            split=row["split"],
            group=row["group"],
            features=jsontext.loads(row["features"]),
            data=jsontext.loads(row["data"]),
        )


class Outcome(BaseModel):
    """An agent's result, where a bare bool says too little."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    success: bool
    score: float | None = None
    details: dict[str, Any] = Field(default_factory=dict)

    def __init__(self, success: bool, **fields: Any) -> None:
        super().__init__(success=success, **fields)


Agent = Callable[[Task, Any], Any]  # of a task and a model handle; async or plain
