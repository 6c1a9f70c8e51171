"""The `fit` stage: from a training set to model.json."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import BaseModel

from switchpoint.fitting.likelihood import Records
from switchpoint.fitting.naming import design, fit_model
from switchpoint.labeling.records_file import read_records
from switchpoint.labeling.task_features import features_in
from switchpoint.policy.features import learn_columns
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.model import Column, Model
from switchpoint.schemas.tables.weights import WEIGHTS
from switchpoint.schemas.training import Counts
from switchpoint.stages import records as training_sets
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.training_set import TrainingSet
from switchpoint.storage import snapshots

MODEL_NAME = "model.json"

log = logging.getLogger("switchpoint")


class Fitted(BaseModel):
    model: Model | None
    missing: str | None = None
    """What is needed before there is anything to fit."""


def fit(
    config: ProjectLike = None, *, snapshot: str | None = None, penalty: float | None = None
) -> Fitted:
    """Fit a snapshot, by default the current one, and save the model in the lake."""
    project = Project.open(config)
    training = training_sets.load(project, snapshot) if snapshot else _current(project)
    manifest = training.manifest
    if training.records.is_empty():
        return Fitted(model=None, missing=_missing(manifest.counts))
    model = _fit(training.records, project.config.fit.penalty if penalty is None else penalty)
    model.snapshot, model.logprob_scope = manifest.id, manifest.logprob_scope
    _save(project, model)
    return Fitted(model=model)


def fit_file(path: str | Path, *, penalty: float = 1.0) -> Model:
    """Fit a Parquet or CSV file in the columns of the `records` view. It needs no config."""
    return _fit(read_records(Path(path)), penalty)


def load_model(project: Project) -> Model | None:
    """The lake's model, or None before the first fit."""
    text = project.lake.read(MODEL_NAME)
    try:
        return Model.model_validate_json(text) if text else None
    except ValueError:
        place = project.lake.path(MODEL_NAME)
        raise UserError(f"{place}: this is not a model; `switchpoint fit` writes one") from None


def dumps(model: Model) -> bytes:
    return model.model_dump_json(indent=2).encode() + b"\n"


def arrays(
    frame: pl.DataFrame, columns: Sequence[Column] | None = None
) -> tuple[Records, list[Column], list[str]]:
    """Records for the fitter, with the columns of their x and the names of their diagnostics."""
    tasks = features_in(frame)
    columns = learn_columns(tasks) if columns is None else list(columns)
    names = [name.removeprefix("lower_") for name in frame.columns if name.startswith("lower_")]
    lower, upper = (
        frame.select(f"{end}_{name}" for name in names).to_numpy() for end in ("lower", "upper")
    )
    kind, weight = frame["kind"].to_list(), frame["weight"].to_numpy()
    cluster = frame["cluster"].rank("dense").to_numpy()
    return Records.of(kind, design(columns, tasks), lower, upper, weight, cluster), columns, names


def _fit(frame: pl.DataFrame, penalty: float) -> Model:
    if not 0 <= penalty < math.inf:
        raise UserError(f"the penalty must be 0 or more, not {penalty}")
    records, columns, names = arrays(frame)
    model = fit_model(records, columns, names, penalty=penalty)
    model.warnings += _notes(frame, records, model)
    for warning in model.warnings:
        log.warning(warning)
    return model


def _notes(frame: pl.DataFrame, records: Records, model: Model) -> list[str]:
    """What the fit had to set aside."""
    used = {column.feature for column in model.columns}
    unused = [name for name in features_in(frame.head(1))[0] if name not in used]
    silent = [name for name, weight in model.w.items() if weight == 0]
    stated = frame.select(pl.selectors.starts_with("lower_")).fill_null(0).to_numpy()
    widened = np.sum((records.kind == "interval") & (stated != records.lower).any(axis=1))
    notes = {
        "Task features left out, as they do not vary or have no frequent level": ", ".join(unused),
        "Diagnostics with no weight, as no interval or right record has them": ", ".join(silent),
        "Intervals that start at no risk instead, as no diagnostic fires inside": widened,
    }
    return [f"{note}: {found}." for note, found in notes.items() if found]


def _current(project: Project) -> TrainingSet:
    """The current snapshot. A lake with none, or with an empty one, gets one now."""
    project.sync()
    fresh = training_sets.build(project)
    current = training_sets.load(project) if snapshots.current_id(project.lake) else None
    if current is None or (
        current.records.is_empty() and current.manifest.options == fresh.manifest.options
    ):
        training_sets.publish(project, fresh)
        return fresh
    if fresh.manifest.hash != current.manifest.hash:
        log.warning(
            f"Snapshot {current.manifest.id} differs from what the lake and the config give now; "
            "`switchpoint records` builds that."
        )
    return current


def _save(project: Project, model: Model) -> None:
    if project.lake.read(MODEL_NAME) == dumps(model):
        return
    errors = model.standard_errors.w
    rows = [
        {"snapshot": model.snapshot, "diagnostic": name, "w": w, "standard_error": errors[name]}
        for name, w in model.w.items()
    ]
    project.lake.append(WEIGHTS, rows)
    project.lake.write(MODEL_NAME, dumps(model))


def _missing(counts: Counts) -> str:
    if not counts.tasks:
        return "The lake has no tasks. Run `switchpoint collect` or `switchpoint import`."
    if not counts.training_tasks:
        return "No task is in the training split. Add tasks, or give some the split `train`."
    if counts.filtered_pairs:
        return "The filter removes every training pair. Loosen `where`."
    return "No training task has an outcome on both Cheap and Strong. Run `switchpoint collect`."
