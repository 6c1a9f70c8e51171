"""Shadow runs: the decision model answers the choices in stored training episodes.

The requests are read back from the lake, so no agent runs and no LLM is called.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field

from pydantic import BaseModel

from switchpoint.policy.confidence import Ask
from switchpoint.policy.shadow import shadow_call
from switchpoint.rollouts.calls import Used
from switchpoint.rollouts.cascade import tolerant
from switchpoint.schemas import jsontext
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import CallFault, Halt, HaltKind
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Reply, Usage
from switchpoint.schemas.tables.shadows import SHADOW_SETUPS, SHADOWS
from switchpoint.schemas.trajectory import Trajectory
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session
from switchpoint.storage.database import Connection, fetch, scalar
from switchpoint.storage.trajectories import read_trajectories

log = logging.getLogger("switchpoint")

PROMPT_VERSION = 1
PATIENCE = 20  # decisions with no confidence after which a run that has seen none stops
_TASKS_READ_AT_ONCE = 200
_TASKS_PRICED = 20

_PENDING = """
SELECT task_id, list(key ORDER BY arm, repeat) AS keys FROM episodes
WHERE split = 'train' AND arm IN ('cheap', 'strong') AND success IS NOT NULL
    AND key NOT IN (SELECT key FROM stored_shadows WHERE version = $version)
GROUP BY task_id ORDER BY md5(task_id) LIMIT $limit
"""

Pending = tuple[str, list[Trajectory]]  # a task's id and its episodes


class ShadowPlan(BaseModel):
    """`calls` and `cost` are estimates, from the questions in the first few tasks."""

    tasks: int
    episodes: int
    calls: int
    cost: float | None


class ShadowedPoint(BaseModel):
    arm: str
    point: str
    decisions: int
    no_confidence: int
    accuracy: float | None
    llm_accuracy: float | None


class Shadowed(BaseModel):
    """What the run did, and then the state of the `decisions` view."""

    episodes: int
    spent: float
    pending: int  # tasks that a further run would work on
    points: list[ShadowedPoint]
    problem: str | None = None  # why the decision model gave no confidence at all
    halt: str | None = None
    halt_kind: HaltKind | None = None


def shadow_version(config: Config) -> str:
    """The identity of the decision model together with the way it is asked."""
    asking = config.delegation.asking.model_dump()
    return jsontext.digest(config.endpoint("decider").version, asking, PROMPT_VERSION)


def plan_shadow(config: ProjectLike = None, *, limit: int | None = None) -> ShadowPlan:
    """What `shadow` would ask. It writes nothing and calls no model."""
    project = Project.open(config)
    con = project.connect()
    pending = _pending(project.config, con, limit)
    sample = list(_read(con, pending[:_TASKS_PRICED]))
    with ThreadPoolExecutor(1) as thread:  # the caller's own loop may be running, as in a notebook
        rehearsal = _rehearse(sample, project.config.delegation.asking)
        usages = thread.submit(asyncio.run, rehearsal).result()
    scale, price = len(pending) / max(len(sample), 1), project.config.endpoint("decider").price
    return ShadowPlan(
        tasks=len(pending),
        episodes=sum(len(task["keys"]) for task in pending),
        calls=round(scale * len(usages)),
        cost=scale * sum(map(price.of, usages)) if price else None,
    )


async def shadow(session: Session, *, limit: int | None = None) -> Shadowed:
    """Shadow the episodes of up to `limit` training tasks that have not been shadowed yet."""
    project, before = session.project, session.purse.spent
    run = _Run(session, shadow_version(session.config))
    await session.flush()
    con = project.connect()
    if pending := _pending(session.config, con, limit):
        session.require("decider")
    if scalar(con, "SELECT version FROM shadow_setup") != run.version:
        model = session.config.endpoint("decider").model
        project.lake.append(SHADOW_SETUPS, [{"version": run.version, "model": model}])
    session.progress.begin("shadow", len(pending))
    await run.work_through(_read(con, pending))
    await session.flush()
    halt = run.halt or run.outage()
    session.note(halt)
    if problem := run.problem():
        log.warning("%s", problem)
    if run.fault and not halt:
        log.warning("some tasks are left for the next run: %s", run.fault.detail)
    con = project.connect()
    return Shadowed(
        episodes=run.episodes,
        spent=session.purse.spent - before,
        pending=len(_pending(session.config, con, None)),
        points=_points(con),
        problem=problem,
        halt=halt.message if halt else None,
        halt_kind=halt.kind if halt else None,
    )


@dataclass
class _Run:
    session: Session
    version: str
    episodes: int = 0
    confident: bool = False
    problems: Counter[str] = field(default_factory=Counter)
    fault: CallFault | None = None
    halt: Halt | None = None

    async def work_through(self, tasks: Iterator[Pending]) -> None:
        """One task at a time until the decision model has shown that it gives confidences."""
        for task in tasks:
            await self._task(*task)
            if self.halt or (not self.confident and self.problems.total() >= PATIENCE):
                return
            if self.confident:
                break

        async def worker() -> None:
            while not self.halt and (task := next(tasks, None)):
                await self._task(*task)

        width = self.session.config.endpoint("decider").concurrency
        # Every worker lands its call before an error passes: those calls are paid for.
        for ended in await asyncio.gather(
            *(worker() for _ in range(width)), return_exceptions=True
        ):
            if ended is not None:
                raise ended

    async def _task(self, task_id: str, episodes: list[Trajectory]) -> None:
        config = self.session.config
        key = jsontext.digest("shadow", task_id, config.endpoint("decider").version)
        ask = _once(tolerant(self.session.asker("decider", key, task_id)))
        try:
            for episode in episodes:
                self.session.brake.check()
                row = await _shadow_episode(episode, config.delegation.asking, ask)
                self.session.journal.write(
                    SHADOWS, row | {"task_id": task_id, "version": self.version}
                )
                self.episodes += 1
                self.problems.update(d["problem"] for d in row["decisions"] if d["problem"])
                self.confident |= any(d["confidence"] is not None for d in row["decisions"])
        except CallFault as fault:  # an outage is no decision: the episode stays pending
            self.fault = fault
        except Halt as halt:
            self.halt = halt
        self.session.progress.advance()
        await asyncio.sleep(0)

    def outage(self) -> Halt | None:
        if self.fault and not self.session.client("decider").answers:
            return Halt(f"the decision model answered no call: {self.fault.detail}", "endpoint")
        return None

    def problem(self) -> str | None:
        if self.confident or not self.problems:
            return None
        cause = self.problems.most_common(1)[0][0]
        return f"the decision model gives no confidence, so nothing can be delegated: {cause}"


def _pending(config: Config, con: Connection, limit: int | None) -> list[Json]:
    return fetch(con, _PENDING, {"version": shadow_version(config), "limit": limit})


def _read(con: Connection, pending: list[Json]) -> Iterator[Pending]:
    for start in range(0, len(pending), _TASKS_READ_AT_ONCE):
        batch = pending[start : start + _TASKS_READ_AT_ONCE]
        keys = (key for task in batch for key in task["keys"])
        stored = read_trajectories(con, keys, (task["task_id"] for task in batch))
        for task in batch:
            yield task["task_id"], [stored[key] for key in task["keys"]]


def _once(ask: Ask) -> Ask:
    """`ask`, remembering its replies: a task's episodes often pass through the same states."""
    replies: dict[str, Reply] = {}

    async def asking(question: Json) -> Reply:
        if (key := jsontext.digest(question)) not in replies:
            replies[key] = await ask(question)
        return replies[key]

    return asking


async def _shadow_episode(episode: Trajectory, asking: Asking, ask: Ask) -> Json:
    used, decisions = Used(), []

    async def counted(question: Json) -> Reply:
        reply = await ask(question)
        used.add(reply)
        return reply

    for step in episode.steps:
        for call in step.calls:
            request = {"messages": call.messages, **call.params}
            made = await shadow_call(request, call.note, call.reply, asking, counted)
            decisions += [{"step": step.number, "call": call.number, **asdict(d)} for d in made]
    return {"key": episode.key, "decider_usage": used, "decisions": decisions}


async def _rehearse(sample: list[Pending], asking: Asking) -> list[Usage]:
    """The calls that these tasks would take, found with a stand-in that always answers A."""
    usages = []
    top = [{"token": "A", "logprob": math.log(0.9)}]

    async def stand_in(question: Json) -> Reply:
        usages.append(Usage(len(jsontext.dumps(question["messages"])) // 4, 1))
        return Reply(b"", {}, logprobs=[{"token": "A", "top_logprobs": top}])

    for _, episodes in sample:
        ask = _once(stand_in)
        for episode in episodes:
            await _shadow_episode(episode, asking, ask)
    return usages


def _points(con: Connection) -> list[ShadowedPoint]:
    query = """
        SELECT arm, point, count(*) AS decisions, count(*) - count(confidence) AS no_confidence,
            avg(correct::INTEGER) AS accuracy, avg(llm_correct::INTEGER) AS llm_accuracy
        FROM decisions GROUP BY ALL ORDER BY ALL"""
    return [ShadowedPoint(**row) for row in fetch(con, query)]
