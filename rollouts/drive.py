"""Calling an agent, async or plain, on an episode."""

import asyncio
import contextvars
import inspect
import threading
from concurrent.futures import Future
from typing import Any

from switchpoint.rollouts.control import RESTART, EpisodeOver
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.handle import Model, PlainModel
from switchpoint.schemas.task import Agent


async def drive(agent: Agent, episode: Episode) -> Any:
    """The agent's result. After a `restart` handoff the agent is called a second time."""
    try:
        result = await _call(agent, episode)
        if not _restarts(episode):
            return result
    except (Exception, EpisodeOver, BaseExceptionGroup):
        if not _restarts(episode):
            raise
    await settle(episode)
    episode.restart()
    return await _call(agent, episode)


async def settle(episode: Episode) -> None:
    """Wait for calls that the agent left in flight: they are paid for, so they must be kept."""
    while episode.in_flight:
        await asyncio.sleep(0.01)


def is_async(agent: Agent) -> bool:
    return any(
        map(inspect.iscoroutinefunction, (agent, type(agent).__call__, inspect.unwrap(agent)))
    )


def _restarts(episode: Episode) -> bool:
    return episode.over is not None and episode.over.reason == RESTART


async def _call(agent: Agent, episode: Episode) -> Any:
    task = episode.task.model_copy(deep=True)  # both arms must start from the same data
    model = Model(episode)
    if is_async(agent):
        return await agent(task, model)
    plain = PlainModel(model, asyncio.get_running_loop())
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(agent(task, plain))
            except (SystemExit, StopIteration) as error:  # neither may cross into the event loop
                future.set_exception(RuntimeError(f"the agent raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

    # A daemon thread, and no pool's: a hung agent must not keep the process alive.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)
