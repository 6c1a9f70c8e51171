"""The body of every flow: a session, watched and reported on.

Prefect gets names, counts and redacted messages. Arguments, results and exceptions pass beside
it, so it stores no task, reply or key, and losing its server midway loses no work.
"""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from prefect import flow, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed, Failed
from pydantic import BaseModel

from switchpoint.flows.artifacts import publish_summary
from switchpoint.flows.cluster import sharing
from switchpoint.flows.progress import show_progress
from switchpoint.flows.stopping import Stopper
from switchpoint.rollouts.job import Shard, Tally
from switchpoint.schemas.errors import Halt, UserError
from switchpoint.stages.notices import notices
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session, open_session

log = logging.getLogger("switchpoint")
Result = TypeVar("Result")
Stage = Callable[[Session], Awaitable[Result]]

CANCEL_POLL_SECONDS = 3.0
_LONGEST_CHAIN = 20


@dataclass
class Ended(Generic[Result]):
    """What came of some work, kept out of Prefect's sight."""

    redact: Callable[[str], str] = str
    results: tuple[Result, ...] = ()
    error: Exception | None = None
    halt: Halt | None = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = error
            self._blank_keys(error)
            if not isinstance(error, UserError | Halt):
                get_run_logger().error(self.redact(traceback.format_exc()))

    def keep(self, result: Result) -> None:
        if (halt := halt_in(result)) and isinstance(result, BaseModel):
            setattr(result, "halt", self.redact(halt.message))  # noqa: B010
        self.results, self.halt = (result,), halt

    def _blank_keys(self, error: BaseException | None) -> None:
        """An agent's own exception may quote a key, and the caller will print it."""
        for _ in range(_LONGEST_CHAIN):
            if error is not None:
                error.args = tuple(self.redact(a) if isinstance(a, str) else a for a in error.args)
                error = error.__cause__ or error.__context__

    @property
    def over(self) -> bool:
        return bool(self.results or self.error)

    def state(self) -> State[Any]:
        cause = self.error or self.halt
        if cause is None:
            return Completed()
        message = self.redact(str(cause) or repr(cause))
        if isinstance(cause, Halt) and cause.planned:
            return Completed(message=message)
        signalled = isinstance(cause, Halt) and cause.kind == "signal"
        return Cancelled(message=message) if signalled else Failed(message=message)

    def result(self) -> Result:
        if self.error:
            raise self.error
        return self.results[0]


async def as_flow(name: str, stage: Stage[Result], project: Project, stopper: Stopper) -> Result:
    """Run the stage as the flow `switchpoint-<name>`."""
    ended: Ended[Result] = Ended()

    @flow(name=f"switchpoint-{name}", persist_result=False, log_prints=False, retries=0)
    async def body(config: str) -> State[Any]:
        return await supervise(name, stage, project, stopper, ended)

    run_name = f"{project.config.root.name} {datetime.now():%Y-%m-%d %H:%M}"
    named = body.with_options(flow_run_name=lambda: run_name)
    try:
        state = await named(str(project.config.path), return_state=True)
    except Exception as error:
        if not ended.over:
            raise UserError(f"Prefect did not start the flow: {error!r}") from None
        log.warning("Prefect did not record the end of this run (%s)", type(error).__name__)
    else:
        if not ended.over:
            raise UserError(f"Prefect did not run the flow: {state.message}")
    return ended.result()


async def supervise(
    name: str, stage: Stage[Result], project: Project, stopper: Stopper, ended: Ended[Result]
) -> State[Any]:
    """Inside a flow: open a session, run the stage, and return the flow's final state."""
    with stopper.on_signals(), ended.catching():
        async with open_session(project, name) as session:
            ended.redact = session.journal.redact
            session.dispatch = partial(_shard_as_task, session)
            async with sharing(session):
                with _watching(session, stopper), _warnings_to_prefect(ended.redact):
                    ended.keep(await stage(session))
                    await _sum_up(session)
        ended.halt = session.halt
    return ended.state()


async def _sum_up(session: Session) -> None:
    await session.flush()
    with session.project.connect() as con:
        for notice in notices(con, session.run_id):
            log.warning("%s", notice)
        await publish_summary(con, session.run_id)


async def as_task(name: str, session: Session, work: Callable[[], Awaitable[Result]]) -> Result:
    """Await `work()` as a Prefect task. A result's `halt` shows in the task's state."""
    ended: Ended[Result] = Ended(session.journal.redact)

    async def body() -> State[Any]:
        with ended.catching():
            ended.keep(await work())
        return ended.state()

    await _step(name, body, return_state=True)  # type: ignore[misc]  # typed as if sync
    return ended.result()


def halt_in(result: object) -> Halt | None:
    """The halt that a tally or a stage's result reports. Reaching `--limit` has no kind."""
    halt, kind = getattr(result, "halt", None), getattr(result, "halt_kind", None)
    if isinstance(halt, str):
        return Halt(halt, kind) if kind else None
    return halt


@task(
    name="step",
    task_run_name="{name}",
    cache_policy=NO_CACHE,
    persist_result=False,
    log_prints=False,
    retries=0,
)
async def _step(name: str, body: Callable[[], Awaitable[State[Any]]]) -> State[Any]:
    return await body()


async def _shard_as_task(session: Session, shard: Shard) -> Tally:
    name = f"{session.progress.stage} shard {shard.number}".strip()
    return await as_task(name, session, partial(session.run_shard, shard))


@contextmanager
def _watching(session: Session, stopper: Stopper) -> Iterator[None]:
    if halt := stopper.halt:  # it came while the session was opening
        session.brake.pull(halt)
    jobs = (
        stopper.relay(session.stop),
        _heed_cancel(stopper),
        show_progress(session, get_run_logger().info),
    )
    watchers = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for watcher in watchers:
            watcher.cancel()


async def _heed_cancel(stopper: Stopper) -> None:
    """Prefect signals only the processes that it started, so ask for the run's state."""
    async with get_client() as client:
        while True:
            await asyncio.sleep(CANCEL_POLL_SECONDS)
            with suppress(Exception):  # a run goes on while Prefect's server is away
                state = (await client.read_flow_run(flow_run.id)).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    stopper.request("cancelled in Prefect")


@contextmanager
def _warnings_to_prefect(redact: Callable[[str], str]) -> Iterator[None]:
    run_log, deployed = get_run_logger(), deployment.id is not None

    def copy(record: logging.LogRecord) -> bool:
        record.msg, record.args = redact(record.getMessage()), None
        run_log.log(record.levelno, "%s", record.msg)
        return not deployed  # there, Prefect prints the copy

    log.addFilter(copy)
    try:
        yield
    finally:
        log.removeFilter(copy)
