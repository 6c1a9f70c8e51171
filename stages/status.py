"""The morning's screen: what is done, pending, excluded and spent, and what to do next."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from switchpoint.endpoints.budget import DAY
from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.policy import POLICY_NAME
from switchpoint.schemas.setup import TASK_FILE, Setup
from switchpoint.stages.notices import Drift, drift, notices
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.task_changes import TaskFile
from switchpoint.stages.versions import edits, wanted_setup
from switchpoint.storage.database import Connection, fetch, scalar
from switchpoint.storage.lock import is_busy

AB_MEANINGS = {"00": "neither", "01": "Strong only", "10": "Cheap only", "11": "both"}
GOOD_ENDINGS = ("done", "cap", "until")

# Three queries read the episodes, and planning that view costs more than running it.
_EPISODES_ONCE = """
CREATE TABLE paired_episodes AS
SELECT key, task_id, repeat, split, arm, success, reason, detail, corrected, checkpoints
FROM episodes WHERE arm IN ('cheap', 'strong');
CREATE OR REPLACE VIEW episodes AS FROM paired_episodes
"""
_WANTED = """
CREATE TEMP VIEW wanted AS
SELECT task_id, digest FROM tasks ANTI JOIN changes USING (task_id)
UNION ALL SELECT task_id, digest FROM changes WHERE NOT removed
"""
_ARMS = """
CREATE TEMP TABLE arms AS
SELECT e.task_id, e.repeat, e.arm, e.success, e.reason, e.detail,
    e.success IS NULL AND (s.finished OR s.given_up OR $imported) AS excluded
FROM episodes e JOIN episode_states s USING (key)
SEMI JOIN wanted w ON w.task_id = e.task_id AND w.digest = s.task_digest
"""
_PAIRS = """
WITH planned AS (
    SELECT task_id, repeat FROM wanted, range($repeats) r(repeat) WHERE NOT $imported
    UNION SELECT task_id, repeat FROM arms
), states AS (
    SELECT count(success) = 2 AS done, NOT done AND (bool_or(excluded) OR $imported) AS excluded,
        max(success::INTEGER) FILTER (arm = 'cheap') || ''
            || max(success::INTEGER) FILTER (arm = 'strong') AS ab
    FROM planned LEFT JOIN arms USING (task_id, repeat) GROUP BY task_id, repeat
)
SELECT coalesce(ab, if(excluded, 'excluded', 'pending')), count(*) FROM states GROUP BY ALL
"""
_NO_OUTCOME = """
SELECT arm, reason, NOT excluded AS retried, count(*) AS episodes,
    min('task ' || task_id || ': ' || detail) AS example
FROM arms WHERE success IS NULL GROUP BY ALL ORDER BY episodes DESC, arm, reason, retried
"""
_WINDOWS = """
SELECT count(w.status), count(*) FILTER (w.status IS NULL AND p.checkpoints > 0)
FROM rescued_pairs p LEFT JOIN windows w USING (cheap_key) WHERE p.split = 'train'
"""
_LAST_TO_BUY = """
SELECT max(run_id) FROM runs SEMI JOIN stored_calls USING (run_id)
WHERE command IN ('collect', 'run')
"""
_SPEND = """
WITH charged AS (
    SELECT role, run_id, called_at AS "at", 1 AS calls, cost, if(cost_estimated, cost, 0) AS guess,
        0 AS held
    FROM calls WHERE called_at IS NOT NULL
    UNION ALL SELECT role, run_id, held_at, 0, 0, 0, amount FROM stored_holds
)
SELECT role, sum(calls)::BIGINT AS calls, sum(cost) AS cost, sum(guess) AS estimated,
    sum(held) AS unconfirmed,
    coalesce(sum(coalesce(cost, 0) + held) FILTER ("at" >= $since), 0) AS last_day
FROM charged WHERE $run IS NULL OR run_id = $run GROUP BY role ORDER BY role
"""


class Run(BaseModel):
    """A spending command. `status` is running, done, killed, failed, or the kind of its halt."""

    run_id: str
    command: str
    status: str
    message: str | None
    started_at: datetime  # UTC
    ended_at: datetime | None
    hours_ago: float


class Unfinished(BaseModel):
    """Episodes with no outcome."""

    arm: str
    reason: str | None
    retried: bool  # by the next run; if not, their pairs are excluded
    episodes: int
    example: str | None


class RoleSpend(BaseModel):
    role: str
    calls: int
    cost: float | None  # None with no price
    estimated: float  # the part of `cost` for which the server reported no usage
    unconfirmed: float  # apart from `cost`: reserved for calls that were never answered
    last_day: float  # what counts against the cap now


class Status(BaseModel):
    """Pairs reconcile: planned = done + pending + excluded."""

    last_run: Run | None
    last_good_run: Run | None
    tasks: int
    planned: int
    done: int
    pending: int
    excluded: int
    ab: dict[str, int]
    no_outcome: list[Unfinished]
    windows: int  # training AB=01 pairs that have a label
    unlabelled: int
    spend: list[RoleSpend]
    cap: float | None
    drift: list[Drift]
    notices: list[str]
    next_steps: list[str] = []


def status(config: ProjectLike = None) -> Status:
    """It calls no model, and never waits for a run."""
    project = Project.open(config)
    project.recover()
    con = project.connect()
    setup = project.setup(con)
    imported = setup.source != TASK_FILE
    problems = _look_ahead(project, con, setup)
    con.execute(_EPISODES_ONCE)
    con.execute(_WANTED)
    con.execute(_ARMS, {"imported": imported})
    options = {"repeats": project.config.repeats, "imported": imported}
    counts = dict(con.execute(_PAIRS, options).fetchall())
    ab = {name: counts.get(name, 0) for name in AB_MEANINGS}
    runs = _runs(project, con)
    windows, unlabelled = con.execute(_WINDOWS).fetchall()[0]
    bought, arms = scalar(con, _LAST_TO_BUY), drift(con)
    found = Status(
        last_run=next(iter(runs), None),
        last_good_run=_last_good(runs),
        tasks=scalar(con, "SELECT count(*) FROM wanted"),
        planned=sum(counts.values()),
        done=sum(ab.values()),
        pending=counts.get("pending", 0),
        excluded=counts.get("excluded", 0),
        ab=ab,
        no_outcome=[Unfinished(**row) for row in fetch(con, _NO_OUTCOME)],
        windows=windows,
        unlabelled=unlabelled,
        spend=spend_by_role(con),
        cap=project.config.budget.per_day,
        drift=arms,
        notices=problems + (notices(con, bought, arms) if bought else []),
    )
    found.next_steps = _next_steps(project, found, imported)
    return found


def spend_by_role(con: Connection, run_id: str | None = None) -> list[RoleSpend]:
    """Of one run, or of all."""
    rows = fetch(con, _SPEND, {"since": now() - timedelta(seconds=DAY), "run": run_id})
    return [RoleSpend(**row) for row in rows]


def _look_ahead(project: Project, con: Connection, setup: Setup) -> list[str]:
    """Define `changes`, the task file's news, and tell what the next run would trip over."""
    con.execute("CREATE TEMP VIEW changes AS FROM stored_tasks WHERE false")
    if setup.source != TASK_FILE or not project.config.tasks:
        return []
    try:
        con.register("news", TaskFile(project.config, project.lake).changes(con, collecting=True))
        con.execute("CREATE OR REPLACE TEMP VIEW changes AS FROM news")
        causes = edits(setup, wanted_setup(project.config, setup))
    except UserError as error:
        return [f"the next run would stop: {error}"]
    return [f"the next run makes paid episodes stale: {cause}" for cause in causes]


def _runs(project: Project, con: Connection) -> list[Run]:
    rows = fetch(con, "FROM runs WHERE command <> 'check' ORDER BY started_at DESC")
    for place, row in enumerate(rows):
        if row["status"] == "started":
            row["status"] = "running" if place == 0 and is_busy(project.lake) else "killed"
        row["hours_ago"] = (now() - (row["ended_at"] or row["started_at"])) / timedelta(hours=1)
    return [Run(**row) for row in rows]


def _last_good(runs: list[Run]) -> Run | None:
    """Where `run` is in use, a single stage by hand must not hide that the nights are failing."""
    whole = [run for run in runs if run.command == "run"]
    return next((run for run in whole or runs if run.status in GOOD_ENDINGS), None)


def _next_steps(project: Project, found: Status, imported: bool) -> list[str]:
    last = found.last_run.status if found.last_run else None
    if last == "running":
        return ["Wait for the run at work; these figures trail it by up to a minute."]
    steps = []
    if last in ("endpoint", "failed"):
        steps.append("Fix what stopped the last run; `switchpoint check` probes each endpoint.")
    if last is None and not imported:
        steps.append("`switchpoint check` probes the endpoints and the agent for a few cents.")
    if found.pending and last == "cap":
        steps.append("`switchpoint run` goes on as the cap frees up; or raise budget.per_day.")
    elif found.pending:
        steps.append(f"`switchpoint run` collects the {found.pending:,} pending pairs.")
    return steps + _stuck(found, imported) + _onward(project, found)


def _stuck(found: Status, imported: bool) -> list[str]:
    reasons = {group.reason for group in found.no_outcome}
    if "agent_error" in reasons:
        return ['Fix the agent\'s exception, or count it with on_agent_error = "failure".']
    if found.excluded and not imported and reasons - {"corrected", "content_filter"}:
        return ["`switchpoint collect --retry` takes up excluded pairs once their cause is fixed."]
    return []


def _onward(project: Project, found: Status) -> list[str]:
    """The first later stage that has work."""
    if found.unlabelled and project.config.teacher:
        return [f"`switchpoint label` asks the teacher about {found.unlabelled:,} AB=01 pairs."]
    if found.unlabelled:
        advice = "Add a [teacher] to the config: windows on the AB=01 pairs sharpen the fit."
        return [advice, *_after_labels(project, found)]
    return _after_labels(project, found)


def _after_labels(project: Project, found: Status) -> list[str]:
    if not found.done:
        return []
    if not project.lake.exists("model.json"):
        return ["`switchpoint fit` fits the handoff model."]
    if not project.lake.exists(POLICY_NAME):
        return ["`switchpoint evaluate` measures handoffs and chooses a policy."]
    return ["`switchpoint report` shows the verdict; `switchpoint audit` ranks suspect windows."]
