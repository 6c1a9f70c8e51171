"""Running one job to one of its three endings."""

import asyncio
import errno
import socket
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from switchpoint.endpoints.client import Client
from switchpoint.rollouts.control import HALTED, MISMATCH, Ending, EpisodeOver
from switchpoint.rollouts.drive import drive, settle
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.job import Work
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas import jsontext
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import EnvironmentFault, UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.setup import Setup
from switchpoint.schemas.tables import Table
from switchpoint.schemas.tables.core import CALLS, EPISODES
from switchpoint.schemas.task import Agent, Outcome

AGENT_ERROR = "agent_error"
ENVIRONMENT = "environment"
_MOST_PASSES = 6
_UNWIND_SECONDS = 10.0
_OF_THE_ENVIRONMENT = (
    EnvironmentFault,
    ConnectionError,
    TimeoutError,
    MemoryError,
    socket.gaierror,
)
_EXHAUSTED = (errno.ENOSPC, errno.EMFILE, errno.ENOMEM, errno.ENETUNREACH, errno.EHOSTUNREACH)


@dataclass(frozen=True, slots=True)
class End:
    ending: Ending
    reason: str | None = None
    detail: str | None = None
    outcome: Outcome | None = None
    paid: float = 0.0


@dataclass
class Runner:
    agent: Agent
    config: Config
    clients: Mapping[str, Client]
    write: Callable[[Table, Json], None]
    run_id: str

    async def run(self, work: Work, setup: Setup) -> End:
        """Run the job and journal how it ended, unless the run halted first."""
        job, began = work.job, time.monotonic()
        tape = Tape(
            self._write_call, work.key, job.task.id, self.run_id, work.stored, work.borrowed
        )
        episode, end = await self._until_sure(work, setup, tape)
        if end.reason == HALTED:
            return end
        row = {
            "key": work.key,
            "task_id": job.task.id,
            "task_digest": job.task.digest,
            "arm": job.arm,
            "version": setup.version_of(job.arm),
            "repeat": job.repeat,
            "kept": job.kept if job.arm == "fork" else episode.kept,
            "style": job.route.style if job.route else job.style,
            "policy": job.policy,
            "attempt": tape.attempt,
            "ended": work.ended,
            "run_id": self.run_id,
            "ending": end.ending,
            "reason": end.reason,
            "detail": end.detail,
            "steps": episode.steps,
            "replied_steps": episode.steps - (not episode.answered),
            "seconds": time.monotonic() - began,
            **episode.calls.columns(),
        }
        if end.outcome:
            row["score"] = end.outcome.score
            row["details"] = _details(end.outcome)
        if job.arm == "cheap":
            row |= episode.evidence.columns(episode.steps)
        self.write(EPISODES, row)
        return end

    def _write_call(self, row: Json) -> None:
        self.write(CALLS, row)

    async def _until_sure(self, work: Work, setup: Setup, tape: Tape) -> tuple[Episode, End]:
        """Pass over the episode until its ending can be trusted. Replayed replies are free.

        An agent's exception counts as the agent's own only if it recurs on the same replies. It
        is never resampled, which would flatter the model that provoked it.
        """
        erred: tuple[Episode, End] | None = None
        afresh, paid = False, 0.0
        for _ in range(_MOST_PASSES):
            episode, end = await self._pass(work, setup, tape)
            paid += episode.calls.paid
            if end.reason == AGENT_ERROR:
                if erred and erred[0].calls.replies == episode.calls.replies and not tape.unused:
                    break
                erred = episode, end
                tape.rewind()
            elif end.reason == MISMATCH and (erred or work.last_reason == AGENT_ERROR):
                episode, end = erred or (episode, End("no_outcome", AGENT_ERROR, end.detail))
                break
            elif end.reason == MISMATCH and work.stored and not afresh:
                afresh = True
                tape.start_afresh()
            else:
                break
        else:
            end = End("no_outcome", ENVIRONMENT, end.detail)
        return episode, End(end.ending, end.reason, end.detail, end.outcome, paid)

    async def _pass(self, work: Work, setup: Setup, tape: Tape) -> tuple[Episode, End]:
        job = work.job
        episode = Episode(
            job.task,
            self.clients,
            mode=setup.checkpoint,
            max_steps=self.config.max_steps,
            first="strong" if job.arm == "strong" else "cheap",
            route=job.route_in(setup.checkpoint),
            delegate=job.delegate,
            tape=tape,
        )
        end = await self._within_deadline(episode)
        if episode.misconfigured:
            raise episode.misconfigured
        if over := episode.over:  # whatever the agent made of it
            end = End(over.ending, over.reason, over.detail)
        episode.over = over or EpisodeOver("no_outcome", "finished")  # stray tasks buy no more
        if job.arm == "fork" and episode.kept is None and end.ending != "no_outcome":
            end = End("no_outcome", MISMATCH, "the agent ended before the handoff")
        return episode, end

    async def _within_deadline(self, episode: Episode) -> End:
        running = asyncio.create_task(_judge(self.agent, episode))
        try:
            await asyncio.wait([running], timeout=self.config.episode_timeout)
            if not running.done():
                detail = f"not finished within {self.config.episode_timeout:g} s (episode_timeout)"
                episode.over = episode.over or EpisodeOver("no_outcome", "timeout", detail)
            await settle(episode)
        finally:
            if not running.done():
                episode.over = episode.over or EpisodeOver("no_outcome", HALTED)
                running.cancel()
                await asyncio.wait([running], timeout=_UNWIND_SECONDS)
        if running.done() and not running.cancelled():
            return running.result()
        return End("no_outcome", ENVIRONMENT, "the agent was cancelled")


async def _judge(agent: Agent, episode: Episode) -> End:
    try:
        result = await drive(agent, episode)
    except UserError as error:
        episode.misconfigured = error
        return End("no_outcome", HALTED)
    except (Exception, SystemExit, EpisodeOver, BaseExceptionGroup) as error:
        # Before its first reply, the model cannot be what broke the agent.
        outside = _is_outage(error) or not episode.calls.replies
        end = End("no_outcome", ENVIRONMENT if outside else AGENT_ERROR, _described(error))
        error.__traceback__ = None  # a cycle through a thread's future would keep the history
        return end
    if (outcome := _outcome(result)) is None:
        detail = f"the agent returned {result!r:.80}; return True, False or an Outcome"
        return End("no_outcome", "agent_result", detail)
    return End("success" if outcome.success else "failure", outcome=outcome)


def _is_outage(error: BaseException | None, depth: int = 10) -> bool:
    """Whether the network or the machine failed, however a library has wrapped that."""
    if error is None or not depth:
        return False
    if isinstance(error, _OF_THE_ENVIRONMENT) or getattr(error, "errno", None) in _EXHAUSTED:
        return True
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    inner = (*grouped, error.__cause__ or error.__context__)
    return any(_is_outage(each, depth - 1) for each in inner)


def _outcome(result: Any) -> Outcome | None:
    if isinstance(result, Outcome):
        return result
    value = result.item() if getattr(result, "shape", None) == () else result  # NumPy's scalars
    return Outcome(bool(value)) if isinstance(value, int | float) and value in (0, 1) else None


def _details(outcome: Outcome) -> str | None:
    details = to_jsonable_python(outcome.details, fallback=repr, bytes_mode="base64")
    return jsontext.dumps(details).decode() if details else None


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:500]}{place}"
