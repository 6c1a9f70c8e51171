"""Teacher windows for the training AB=01 pairs."""

import logging

from pydantic import BaseModel

from switchpoint.schemas.errors import HaltKind
from switchpoint.schemas.tables.labels import LABELS
from switchpoint.schemas.teacher import Teacher
from switchpoint.stages.asking import PAIR_COLUMNS, Asking, Estimate, estimate
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session
from switchpoint.storage.database import Connection, fetch, scalar

log = logging.getLogger("switchpoint")

# In an order that no property of a pair affects, so that a limit or a cap leaves a fair sample.
_PENDING = f"""
SELECT {PAIR_COLUMNS}
FROM (FROM rescued_pairs ANTI JOIN windows_by($version) USING (cheap_key)) p
JOIN tasks USING (task_id)
WHERE p.split = 'train' AND checkpoints > 0
ORDER BY md5(task_id), repeat LIMIT $limit
"""
_STATE = """
SELECT coalesce(w.status, if(p.checkpoints > 0, 'pending', 'no_checkpoint')), count(*)
FROM rescued_pairs p LEFT JOIN windows_by(?) w USING (cheap_key)
WHERE p.split = 'train' GROUP BY ALL ORDER BY 2 DESC, 1
"""


class LabelPlan(Estimate):
    teacher_version: str
    stale: int  # windows of another teacher version that would stop being used


class Labelled(BaseModel):
    """What the run did, and then the state of the training AB=01 pairs."""

    teacher_version: str
    labelled: int
    spent: float
    faults: dict[str, int]  # pairs that got no answer and stay pending, by reason
    windows: dict[str, int]  # by status
    no_checkpoint: int  # never sent: they have no place for a window
    pending: int
    halt: str | None = None
    halt_kind: HaltKind | None = None


def teacher_of(project: Project) -> Teacher:
    if project.config.teacher is None:
        raise project.config.error("add a [teacher] table with base_url and model")
    return project.config.teacher


def plan_label(config: ProjectLike = None, *, limit: int | None = None) -> LabelPlan:
    """What `label` would ask. It writes nothing and calls no model."""
    project = Project.open(config)
    teacher, con = teacher_of(project), project.connect()
    pairs = fetch(con, _PENDING, {"version": teacher.version, "limit": limit})
    return LabelPlan(
        **dict(estimate(con, teacher, pairs)),
        teacher_version=teacher.version,
        stale=_stale(con, teacher),
    )


async def label(session: Session, *, limit: int | None = None) -> Labelled:
    """Ask the teacher about up to `limit` pairs that it has not seen."""
    project, before = session.project, session.purse.spent
    teacher = teacher_of(project)
    await session.flush()
    project.sync()
    con = project.connect()
    pairs = fetch(con, _PENDING, {"version": teacher.version, "limit": limit})
    if pairs:
        session.require("teacher")
    if stale := _stale(con, teacher):
        log.warning(
            f"The teacher or its prompt changed, so {stale:,} windows are replaced. "
            "They stay in the lake, and corrections still apply."
        )
    else:
        project.update_setup(con, teacher_version=teacher.version)
    session.progress.begin("label", len(pairs))
    asking = Asking(session, teacher, LABELS)
    await asking.ask_about(con, pairs)
    # A new teacher that never answered hides no window of the old one.
    if stale and (asking.answered or not asking.halt) and limit != 0:
        project.update_setup(con, teacher_version=teacher.version)
    con = project.connect() if asking.answered else con
    state = dict(con.execute(_STATE, [teacher.version]).fetchall())
    return Labelled(
        teacher_version=teacher.version,
        labelled=asking.answered.total(),
        spent=session.purse.spent - before,
        faults=asking.faults,
        no_checkpoint=state.pop("no_checkpoint", 0),
        pending=state.pop("pending", 0),
        windows=state,
        halt=asking.halt.message if asking.halt else None,
        halt_kind=asking.halt.kind if asking.halt else None,
    )


def _stale(con: Connection, teacher: Teacher) -> int:
    query = "SELECT count(*) FROM windows WHERE source = 'teacher' AND teacher_version <> ?"
    return int(scalar(con, query, [teacher.version]))
