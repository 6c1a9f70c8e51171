"""Tasks from DABench's download folder."""

import re
from pathlib import Path
from typing import Any

from switchpoint.agents.dabench.answers import values_in
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Task
from switchpoint.storage.rows import read_rows, row_error

QUESTIONS, LABELS, TABLES = "da-dev-questions.jsonl", "da-dev-labels.jsonl", "da-dev-tables"
IN_REPOSITORY = "examples/DA-Agent/data"
_PRECISION = re.compile(r"\bround|\bdecimal|\bprecision", re.IGNORECASE)


def read_tasks(folder: Path) -> list[Task]:
    """The questions in a clone of the InfiAgent repository, or in its data folder."""
    places = (folder.absolute(), folder.absolute() / IN_REPOSITORY)
    data = next((place for place in places if (place / QUESTIONS).is_file()), None)
    if data is None:
        raise UserError(f"{folder}: no {QUESTIONS}; give InfiAgent's {IN_REPOSITORY} folder")
    labels = _labels(data / LABELS)
    tasks = []
    columns = ("id", "question", "format", "file_name")
    for line, row in read_rows(data / QUESTIONS, columns, ["constraints"]):
        table = data / TABLES / str(row["file_name"])
        if not table.is_file():
            raise row_error(data / QUESTIONS, line, f"its table {table} is missing")
        if str(row["id"]) not in labels:
            raise row_error(data / QUESTIONS, line, f"{LABELS} has no id {row['id']}")
        tasks.append(_task(row, table, labels[str(row["id"])]))
    return tasks


def _labels(path: Path) -> dict[str, dict[str, str]]:
    labels = {}
    for line, row in read_rows(path, ("id", "common_answers")):
        try:
            labels[str(row["id"])] = {name: str(value) for name, value in row["common_answers"]}
        except (TypeError, ValueError):
            raise row_error(path, line, "common_answers must list [name, value] pairs") from None
    return labels


def _task(row: dict[str, Any], table: Path, labels: dict[str, str]) -> Task:
    """Its features come from the question alone. Questions on one table share a split."""
    rules = f"Constraints: {row.get('constraints') or 'none'}\nFormat: {row['format']}"
    return Task(
        id=f"dabench-{row['id']}",
        prompt=f"Question: {row['question']}\n{rules}\nFile: {table.name}",
        group=table.name,
        features={
            "answers": len(values_in(str(row["format"]))),
            "precision": bool(_PRECISION.search(rules)),
        },
        data={"table": str(table), "labels": labels},
    )
