"""The `audit` stage: what the lake says about its windows. It calls no model."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from switchpoint.fitting.crossfit import LEAST_WINDOWS, window_chances
from switchpoint.labeling import signals
from switchpoint.labeling.suspects import Suspect, Window, first_step_habit, rank
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import HaltKind
from switchpoint.stages.auditing.luck import Luck, cheap_elsewhere, luck
from switchpoint.stages.auditing.opinions import Agreement, agreements, second_windows
from switchpoint.stages.auditing.verification import ForkStyle, Verification, probes, verification
from switchpoint.stages.fit import arrays
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.training_set import assemble, recipe_of
from switchpoint.storage.database import Connection, fetch, scalar

Pair = tuple[str, int]  # task and repeat

_WINDOWS = """
SELECT task_id, repeat, status, a, b, checkpoints, reason, len(fired) > 0 AS signal_inside
FROM window_audit WHERE source = 'teacher'
"""
_KEYS = "SELECT task_id, repeat, cheap_key FROM rescued_pairs"


class Audit(BaseModel):
    windows: int  # the teacher's; a corrected one is no longer suspect
    corrected: int
    flagged: int
    flags: dict[str, int]
    suspects: list[Suspect]  # every window, the most suspect first
    luck: Luck | None
    agreement: list[Agreement]
    verification: Verification | None
    notes: list[str]
    spent: float = 0.0
    halt: str | None = None
    halt_kind: HaltKind | None = None


def audit(config: ProjectLike = None, *, style: ForkStyle = "raw") -> Audit:
    """Rank the teacher's windows, with any second opinions and forks of `style` in the lake."""
    project = Project.open(config)
    project.sync()
    con = project.connect()
    windows = {(row["task_id"], row["repeat"]): Window(**row) for row in fetch(con, _WINDOWS)}
    forks = probes(con, style)
    inside = {(p.task_id, p.repeat): p.success for p in forks if p.place == "inside"}
    outside = {(p.task_id, p.repeat): True for p in forks if p.place != "inside" and p.success}
    evidence: dict[str, dict[Pair, Any]] = {
        "chance": _chances(con, project.config) if len(windows) >= LEAST_WINDOWS else {},
        "second": second_windows(con),
        "rescued_inside": inside,
        "rescued_outside": outside,
        "cheap_elsewhere": cheap_elsewhere(con),
    }
    for name, values in evidence.items():
        for pair in values.keys() & windows.keys():
            setattr(windows[pair], name, values[pair])
    suspects = rank([*windows.values()])
    return Audit(
        windows=len(suspects),
        corrected=scalar(con, "SELECT count(*) FROM windows WHERE source = 'manual'"),
        flagged=sum(bool(suspect.flags) for suspect in suspects),
        flags=dict(Counter(flag for s in suspects for flag in s.flags).most_common()),
        suspects=suspects,
        luck=luck(con),
        agreement=agreements(con),
        verification=verification(forks, style),
        notes=_notes([*windows.values()]),
    )


def _chances(con: Connection, config: Config) -> dict[Pair, float]:
    training = assemble(con, recipe_of(config).model_copy(update={"where": None}))
    frame, manifest = training.records, training.manifest
    if frame.is_empty():
        return {}
    records, _, names = arrays(frame)
    rows = np.flatnonzero(frame["source"].is_not_null().to_numpy())
    keys = pl.DataFrame(con.sql(_KEYS).to_arrow_table())
    marked = frame[rows].join(keys, ["task_id", "repeat"], "left", maintain_order="left")
    series = signals.by_diagnostic(signals.read(con, marked["cheap_key"]), manifest.logprob_scope)
    sums = signals.accumulate(series, len(marked), names)
    totals = signals.stacked(sums, marked["c"])
    a, b = (marked[end].to_numpy().astype(np.int64) for end in ("a", "b"))
    chances = window_chances(records, rows, totals, a, b, config.fit.penalty)
    keyed = zip(marked.select("task_id", "repeat").rows(), chances.tolist(), strict=True)
    return {(task, repeat): min(p, 1.0) for (task, repeat), p in keyed if np.isfinite(p)}


def _notes(windows: list[Window]) -> list[str]:
    notes = []
    if windows and all(window.chance is None for window in windows):
        notes.append(f"No model judged the windows: that takes {LEAST_WINDOWS} usable ones.")
    if habit := first_step_habit(windows):
        notes.append(
            f"{habit:.0%} of the windows that could start later start at the first step. The "
            "teacher may not be reading the trajectories; --verify and --second-opinion test it."
        )
    return notes
