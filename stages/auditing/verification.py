"""Forks before, inside and after windows: does Strong recover where the teacher says it can?"""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from switchpoint.fitting.sample import wilson
from switchpoint.rollouts.job import Job
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.setup import TASK_FILE
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.stages.shards import tasks_by_id
from switchpoint.stages.versions import require_collected
from switchpoint.storage.database import Connection, fetch, scalar

ForkStyle = Literal["raw", "trimmed"]
PLACES = ("before", "inside", "after")

# A probe lies in the middle of its stretch of checkpoints; a window at an edge has one fewer.
# A task gives one window, as the intervals take windows to be independent.
_PROBES = """
WITH stretches AS (
    SELECT task_id, repeat, cheap_key, strong_key, unnest([
        {'place': 'before', 'low': 1, 'high': a - 1},
        {'place': 'inside', 'low': a, 'high': b},
        {'place': 'after', 'low': b + 1, 'high': checkpoints}
    ], recursive := true)
    FROM windows WHERE status = 'ok' AND source = 'teacher'
    QUALIFY repeat = min(repeat) OVER (PARTITION BY task_id)
), probes AS (
    SELECT *, (low + high) // 2 - (SELECT (checkpoint = 'proposal')::INTEGER FROM setup) AS kept
    FROM stretches WHERE low <= high
)
SELECT task_id, repeat, place, kept, f.success, f.reason,
    coalesce(s.finished OR s.given_up, false) AS settled
FROM probes
LEFT JOIN (FROM episodes WHERE arm = 'fork' AND style = $style) f USING (task_id, repeat, kept)
LEFT JOIN (SELECT key, finished, given_up FROM episode_states) s USING (key)
ORDER BY md5(cheap_key), kept
"""
_USUAL_COST = """
SELECT avg(cost) FROM episodes WHERE arm = 'strong' AND success IS NOT NULL
"""


@dataclass(frozen=True)
class Probe:
    task_id: str
    repeat: int
    place: str
    kept: int
    success: bool | None
    reason: str | None
    settled: bool  # it has an outcome, or will never get one


class Rescue(BaseModel):
    place: str
    forks: int
    rescued: int
    rate: float
    low: float  # the 95% Wilson interval
    high: float
    rate_inside: float  # for the same windows, as not every window has a before and an after


class Verification(BaseModel):
    """Measured on the windows whose forks all have an outcome."""

    style: ForkStyle
    windows: int
    places: list[Rescue]
    no_outcome: dict[str, int]  # forks, by reason


class ForkPlan(BaseModel):
    windows: int
    forks: int
    cost: float | None  # an estimate: each fork at the mean cost of Strong's own episodes


def probes(con: Connection, style: ForkStyle) -> list[Probe]:
    """The forks that would verify each window, in a stable random order of windows."""
    return [Probe(**row) for row in fetch(con, _PROBES, {"style": style})]


def verification(forks: list[Probe], style: ForkStyle) -> Verification | None:
    measured = [
        {probe.place: bool(probe.success) for probe in window}
        for window in _by_window(forks)
        if all(probe.success is not None for probe in window)
    ]
    lost = Counter(probe.reason for probe in forks if probe.success is None and probe.reason)
    if not measured and not lost:
        return None
    having = {place: [window for window in measured if place in window] for place in PLACES}
    places = [_rescue(place, windows) for place, windows in having.items() if windows]
    return Verification(style=style, windows=len(measured), places=places, no_outcome=lost)


def plan_forks(project: Project, wanted: int, limit: int | None, style: ForkStyle) -> ForkPlan:
    con = project.connect()
    setup = project.setup(con)
    if setup.source != TASK_FILE:
        raise project.config.error("--verify runs the agent, and this lake's logs were imported")
    require_collected(project.config, setup)
    windows, usual = _pending(con, wanted, limit, style), scalar(con, _USUAL_COST)
    forks = sum(map(len, windows))
    return ForkPlan(windows=len(windows), forks=forks, cost=usual and forks * usual)


async def buy_forks(
    session: Session, wanted: int, limit: int | None, style: ForkStyle
) -> Halt | None:
    """Fork the first `wanted` windows of the random order, at most `limit` of them now."""
    con = session.project.connect()
    windows = _pending(con, wanted, limit, style)
    if not windows:
        return None
    session.require("strong")
    tasks = tasks_by_id(con, (window[0].task_id for window in windows))
    bundles = [
        [Job(tasks[p.task_id], "fork", p.repeat, p.kept, style) for p in window]
        for window in windows
    ]
    session.progress.begin("verify", len(bundles))
    usual = scalar(con, _USUAL_COST)
    return (await session.play(bundles, usual_cost=usual and usual * len(PLACES))).halt


def _by_window(forks: list[Probe]) -> list[list[Probe]]:
    return [[*window] for _, window in groupby(forks, lambda probe: (probe.task_id, probe.repeat))]


def _pending(
    con: Connection, wanted: int, limit: int | None, style: ForkStyle
) -> list[list[Probe]]:
    sample = _by_window(probes(con, style))[:wanted]
    missing = ([probe for probe in window if not probe.settled] for window in sample)
    return [window for window in missing if window][:limit]


def _rescue(place: str, windows: list[dict[str, bool]]) -> Rescue:
    rescued = sum(window[place] for window in windows)
    low, high = wilson(rescued, len(windows))
    return Rescue(
        place=place,
        forks=len(windows),
        rescued=rescued,
        rate=rescued / len(windows),
        low=low,
        high=high,
        rate_inside=fmean(window["inside"] for window in windows),
    )
