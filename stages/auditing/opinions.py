"""Second opinions: the teacher asked again, or a second teacher asked the same."""

import logging
from itertools import groupby
from statistics import fmean

from pydantic import BaseModel

from switchpoint.schemas.errors import Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.tables.labels import OPINIONS
from switchpoint.schemas.teacher import Marker
from switchpoint.stages.asking import PAIR_COLUMNS, Asking, Estimate, estimate
from switchpoint.stages.label import teacher_of
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.storage.database import Connection, fetch

log = logging.getLogger("switchpoint")

# Corrected pairs stay in: leaving out the teacher's known errors would flatter it.
_MARKED = """
WITH marked AS (
    SELECT p.*, l.first_step, l.last_step, l.teacher_version
    FROM rescued_pairs p JOIN stored_labels l USING (cheap_key, strong_key)
    WHERE l.status = 'ok' AND l.teacher_version = (SELECT teacher_version FROM setup)
), heard AS (
    FROM marked SEMI JOIN (FROM stored_opinions WHERE teacher_version = $version)
    USING (cheap_key, strong_key)
)
"""
_PENDING = f"""{_MARKED}
SELECT {PAIR_COLUMNS}
FROM (FROM marked ANTI JOIN heard USING (cheap_key)) JOIN tasks USING (task_id)
ORDER BY md5(cheap_key)
LIMIT least(greatest($wanted - (SELECT count(*) FROM heard), 0), $limit)
"""
_BOTH = f"""{_MARKED}
SELECT
    o.teacher_version AS version, o.model, o.teacher_version = m.teacher_version AS itself,
    m.first_step, m.last_step, o.first_step AS second_first, o.last_step AS second_last,
    1 - shift AS lowest, checkpoints - shift AS highest
FROM marked m JOIN stored_opinions o USING (cheap_key, strong_key) ORDER BY version
"""


class Agreement(BaseModel):
    """The shares are over the pairs for which both gave a window."""

    model: str
    version: str
    itself: bool
    asked: int
    compared: int
    identical: float | None
    overlap: float | None
    overlap_by_chance: float | None  # had its windows been placed at random


def second_teacher(project: Project) -> Marker:
    teacher = teacher_of(project)
    return teacher.second or teacher


def plan_opinions(project: Project, wanted: int, limit: int | None) -> Estimate:
    con, teacher = project.connect(), second_teacher(project)
    return estimate(con, teacher, _pending(con, teacher, wanted, limit))


async def ask_opinions(session: Session, wanted: int, limit: int | None) -> Halt | None:
    """Bring the second opinions on a random sample of windows up to `wanted`."""
    con, teacher = session.project.connect(), second_teacher(session.project)
    pairs = _pending(con, teacher, wanted, limit)
    if pairs and teacher is session.config.teacher and teacher.params.get("temperature") == 0:
        log.warning(
            "At temperature 0 a teacher agrees with itself whether or not it is right. "
            "A [teacher.second] table names another model to ask."
        )
    session.progress.begin("second opinions", len(pairs))
    asking = Asking(session, teacher, OPINIONS)
    await asking.ask_about(con, pairs)
    return asking.halt


def second_windows(con: Connection) -> dict[tuple[str, int], tuple[int, int]]:
    """The latest second opinion that gave a window, by task and repeat."""
    query = "SELECT task_id, repeat, a, b FROM second_opinions WHERE a <= b ORDER BY labelled_at"
    return {(task, repeat): (a, b) for task, repeat, a, b in con.execute(query).fetchall()}


def agreements(con: Connection) -> list[Agreement]:
    rows = fetch(con, _BOTH, {"version": None})
    return [_agreement([*group]) for _, group in groupby(rows, lambda row: row["version"])]


def _pending(con: Connection, teacher: Marker, wanted: int, limit: int | None) -> list[Json]:
    return fetch(con, _PENDING, {"version": teacher.version, "wanted": wanted, "limit": limit})


def _agreement(rows: list[Json]) -> Agreement:
    both = [_compare(row) for row in rows if row["second_first"] is not None]
    shares = [fmean(column) for column in zip(*both, strict=True)]
    identical, overlap, by_chance = shares or (None, None, None)
    return Agreement(
        **{name: rows[0][name] for name in ("model", "version", "itself")},
        asked=len(rows),
        compared=len(both),
        identical=identical,
        overlap=overlap,
        overlap_by_chance=by_chance,
    )


def _compare(row: Json) -> tuple[bool, bool, float]:
    first, last, start = row["first_step"], row["last_step"], row["second_first"]
    span = row["second_last"] - start

    def overlaps(at: int) -> bool:
        return bool(at <= last and at + span >= first)

    anywhere = range(min(row["lowest"], start), max(row["highest"] - span, start) + 1)
    return (start, start + span) == (first, last), overlaps(start), fmean(map(overlaps, anywhere))
