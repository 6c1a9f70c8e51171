"""Checking what a built-in agent is given: its `[agent_options]` and its tasks' own fields."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Task

Fields = TypeVar("Fields", bound=BaseModel)


def options_of(kind: type[Fields], options: dict[str, Any]) -> Fields:
    return _checked(kind, options, "agent_options.")


def fields_of(kind: type[Fields], task: Task) -> Fields:
    return _checked(kind, task.data, f"task {task.id}: field ")


def _checked(kind: type[Fields], values: dict[str, Any], place: str) -> Fields:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise UserError(f"{place}{key} is missing") from None
        if first["type"] == "extra_forbidden":
            known = ", ".join(kind.model_fields)
            raise UserError(f"{place}{key} is not a known key; this agent has {known}") from None
        raise UserError(f"{place}{key}: {first['msg']}") from None
