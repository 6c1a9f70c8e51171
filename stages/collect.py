"""Paired rollouts: each task once on Cheap and once on Strong."""

import logging
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import pyarrow as pa
from pydantic import BaseModel

from switchpoint.rollouts.job import Job, Tally
from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import Halt, HaltKind
from switchpoint.schemas.setup import Setup
from switchpoint.schemas.tables.core import SETUPS
from switchpoint.schemas.task import Task
from switchpoint.schemas.text import figure
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session
from switchpoint.stages.shards import UNFINISHED
from switchpoint.stages.task_changes import TaskFile
from switchpoint.stages.versions import edits, wanted_setup
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.database import END_OF_TIME, Connection, fetch, scalar

log = logging.getLogger("switchpoint")

ARMS = ("cheap", "strong")

# What a night does, in order: new and changed tasks, unfinished ones, repeats, the drift sample.
_PENDING = f"""
CREATE OR REPLACE TEMP TABLE pending AS
WITH states AS (
    SELECT e.*, finished OR (given_up AND NOT $retry) AS settled
    FROM episode_states e, setup s
    WHERE (arm, version) IN (('cheap', s.cheap_version), ('strong', s.strong_version))
), drifting AS (
    SELECT task_id, task_digest AS digest FROM states SEMI JOIN tasks t
        ON t.task_id = states.task_id AND t.digest = task_digest
    WHERE repeat = 0 AND finished AND run_id < $today_id GROUP BY 1, 2 HAVING count(*) = 2
    ORDER BY md5(task_id || $today_id) LIMIT $drift
), wanted AS (
    SELECT task_id, digest, repeat FROM tasks, range($repeats) r(repeat)
    UNION ALL SELECT task_id, digest, $today FROM drifting
), open AS (
    SELECT
        w.task_id, w.repeat, count(s.key) > 0 AS begun,
        count(*) FILTER (arm = 'cheap' AND settled) = 0 AS cheap,
        count(*) FILTER (arm = 'strong' AND settled) = 0 AS strong,
        count(*) FILTER (
            NOT settled AND run_id = $run_id AND (is_outage(reason) OR reason = 'environment')
        ) > 0 AS just_failed
    FROM wanted w LEFT JOIN states s
        ON s.task_id = w.task_id AND s.task_digest = w.digest AND s.repeat = w.repeat
    GROUP BY ALL HAVING cheap OR strong
)
SELECT task_id, repeat, cheap, strong, row_number() OVER (ORDER BY
    repeat < 0, repeat, begun OR task_id IN (SELECT task_id FROM ({UNFINISHED})), task_id
) AS place
FROM open WHERE $run_id IS NULL OR just_failed
ORDER BY place LIMIT $limit
"""


class Stale(BaseModel):
    """Paid episodes that a collection would stop using. They stay in the lake."""

    episodes: int
    cost: float | None
    causes: list[str]

    def __str__(self) -> str:
        paid = f", which cost {figure(self.cost)}," if self.cost else ""
        return (
            f"{self.episodes:,} stored episodes{paid} become stale, and those still wanted are "
            f"bought again: {'; '.join(self.causes)}"
        )


class CollectPlan(BaseModel):
    tasks: int
    pairs: int  # with at least one arm to run
    episodes: dict[str, int]  # to run, by arm
    stale: Stale | None = None


class NoOutcome(BaseModel):
    arm: str
    reason: str
    episodes: int
    example: str | None = None


class Collected(BaseModel):
    """What the run did, and then the state of the lake's current versions."""

    planned: CollectPlan
    episodes: int  # that ended in this run
    spent: float
    ab: dict[str, int]
    no_outcome: list[NoOutcome]
    pending: int  # pairs that a further run would work on
    halt: str | None = None
    halt_kind: HaltKind | None = None


def plan_collect(
    config: ProjectLike = None, *, limit: int | None = None, retry: bool = False
) -> CollectPlan:
    """What `collect` would run. It writes nothing and calls no model."""
    project = Project.open(config)
    return _preview(project, project.connect(), limit, retry).plan


async def collect(session: Session, *, limit: int | None = None, retry: bool = False) -> Collected:
    """Run up to `limit` pairs. `retry` also takes up episodes that were given up on."""
    project, before = session.project, session.purse.spent
    con = project.connect()
    plan, setup, file, changes = _preview(project, con, limit, retry)
    if plan.pairs:
        session.require(*ARMS)
        if not session.shards_at_once:
            await session.buyer.worker()  # an agent that cannot load makes nothing stale
    if plan.stale:
        log.warning("%s", plan.stale)
    file.collected(changes)
    project.lake.append(SETUPS, [setup.model_dump()] if setup else [])
    tally = Tally()
    if plan.pairs:
        session.progress.begin("collect", plan.pairs)
        tally = await _play(session, con)
        con = project.connect()
    if not tally.halt and any(ending == "no_outcome" for _, ending, _ in tally.endings):
        if outages := _list_pending(project, con, None, False, session.run_id):
            session.progress.begin("collect again", outages)  # outages often pass
            tally.add(await _play(session, con))
            con = project.connect()
        tally.halt = tally.halt or _never_answered(session, con)
        session.note(tally.halt)
    return Collected(
        planned=plan,
        episodes=tally.episodes,
        spent=session.purse.spent - before,
        ab=ab_counts(con),
        no_outcome=no_outcomes(con),
        pending=_list_pending(project, con, None, False, None),
        halt=tally.halt.message if tally.halt else None,
        halt_kind=tally.halt.kind if tally.halt else None,
    )


def ab_counts(con: Connection) -> dict[str, int]:
    counts = con.execute("SELECT ab, count(*) FROM pairs GROUP BY ab").fetchall()
    return dict.fromkeys(("00", "01", "10", "11"), 0) | dict(counts)


def no_outcomes(con: Connection) -> list[NoOutcome]:
    query = """
        SELECT arm, reason, count(*) AS episodes,
            min('task ' || task_id || ': ' || detail) AS example
        FROM episodes WHERE ending = 'no_outcome' AND arm IN ('cheap', 'strong')
        GROUP BY ALL ORDER BY ALL"""
    return [NoOutcome(**row) for row in fetch(con, query)]


def _never_answered(session: Session, con: Connection) -> Halt | None:
    """An arm that gave this run nothing. Where it has made pairs, a refusal is the task's own."""
    proven = any(ab_counts(con).values())
    for client in map(session.client, ARMS):
        faults = [f for f in client.strikes if not (proven and f.reason == "bad_request")]
        if faults and not client.answers:
            return Halt(f"{client} answered no call: {faults[-1].detail}", "endpoint")
    return None


class _Preview(NamedTuple):
    plan: CollectPlan
    setup: Setup | None  # to store first, if it is new
    file: TaskFile
    changes: pa.Table  # rows of `tasks`, likewise


def _preview(project: Project, con: Connection, limit: int | None, retry: bool) -> _Preview:
    """Make `con` show the lake as a collection would begin it, with the table `pending`."""
    stored = project.setup(con)
    wanted = wanted_setup(project.config, stored)
    file = TaskFile(project.config, project.lake)
    changes = file.changes(con, collecting=True)
    causes = edits(stored, wanted)
    at_stake = stored.cheap_version is not None and bool(causes or len(changes))
    if at_stake:
        con.execute(
            "CREATE TEMP TABLE paid AS SELECT key, task_id, cost FROM episodes "
            "WHERE ending <> 'no_outcome'"
        )
    _pretend(con, "setups", pa.Table.from_pylist([wanted.model_dump()], schema_of(SETUPS)))
    _pretend(con, "tasks", changes)
    stale = None
    if at_stake:
        episodes, cost = con.execute(
            "SELECT count(*), sum(cost) FROM paid ANTI JOIN episodes USING (key) "
            "WHERE ? OR task_id IN (SELECT task_id FROM tasks)",
            [bool(causes)],
        ).fetchall()[0]
        if episodes:
            stale = Stale(episodes=episodes, cost=cost, causes=causes or ["their tasks changed"])
    _list_pending(project, con, limit, retry, None)
    query = "SELECT count(*), count(*) FILTER (cheap), count(*) FILTER (strong) FROM pending"
    pairs, *by_arm = con.execute(query).fetchall()[0]
    tasks = scalar(con, "SELECT count(*) FROM tasks")
    episodes = dict(zip(ARMS, by_arm, strict=True))
    plan = CollectPlan(tasks=tasks, pairs=pairs, episodes=episodes, stale=stale)
    return _Preview(plan, None if wanted == stored else wanted, file, changes)


def _pretend(con: Connection, table: str, rows: pa.Table) -> None:
    """Let this connection's views see rows as if they had been appended."""
    con.register(f"coming_{table}", rows)
    con.execute(
        f"""ALTER VIEW stored_{table} RENAME TO present_{table};
        CREATE VIEW stored_{table} AS FROM present_{table} UNION ALL BY NAME
        SELECT *, {END_OF_TIME} AS stored_at FROM coming_{table}"""
    )


def _list_pending(
    project: Project, con: Connection, limit: int | None, retry: bool, run_id: str | None
) -> int:
    """Fill and count the table `pending`; with `run_id`, only with that run's outages."""
    today = now().date()
    parameters = {
        "repeats": project.config.repeats,
        "drift": project.config.drift_sample,
        "today": (date(1970, 1, 1) - today).days,
        "today_id": f"{today:%Y%m%d}",
        "retry": retry,
        "run_id": run_id,
        "limit": limit,
    }
    return int(scalar(con, _PENDING, parameters))


async def _play(session: Session, con: Connection) -> Tally:
    usual = scalar(
        con,
        """SELECT avg(cost) FILTER (arm = 'cheap') + avg(cost) FILTER (arm = 'strong')
        FROM episodes WHERE ending <> 'no_outcome'""",
    )
    return await session.play(_pairs(con), usual_cost=usual, vetted=True)


def _pairs(con: Connection) -> Iterator[list[Job]]:
    rows = con.sql("FROM pending JOIN tasks USING (task_id) ORDER BY place")
    for batch in rows.to_arrow_reader(500):
        for row in batch.to_pylist():
            task = Task.from_row(row)
            yield [Job(task, arm, row["repeat"]) for arm in ("cheap", "strong") if row[arm]]
