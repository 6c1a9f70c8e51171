"""MINT's `results.jsonl`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from switchpoint.rollouts.importers.chat import read_record
from switchpoint.rollouts.importers.run import Run, Runs, Source, dig
from switchpoint.schemas.jsontext import Json

_PATHS = {
    "id": "task.task_id",
    "prompt": "task.prompt",
    "messages": "state.history",
    "success": "state.success",
    "error": "state.error",
}


def matches(document: Any, source: Source) -> bool:
    """Whether the document is one MINT result."""
    return (
        dig(document, "state.history") is not None and dig(document, "task.task_name") is not None
    )


def runs(document: Json, source: Source) -> Runs:
    """The one run of a line."""
    yield "", partial(_run, document, source)


def _run(record: Json, source: Source) -> Run:
    run = read_record(record, source, _PATHS, None)
    kind = dig(record, "task.metadata.task_type")
    return replace(
        run,
        # Ids are unique only within a data set.
        task_id=f"{record['task']['task_name']}/{run.task_id}",
        model=_model(source.path),
        features={"task_type": kind} if kind else {},
    )


def _model(path: Path) -> str:
    """The model is named only by a folder: `<model>/F=<feedback>/...`, else the file's own."""
    folders = path.resolve().parents
    return next((f.parent for f in folders if f.name.startswith("F=")), folders[0]).name
