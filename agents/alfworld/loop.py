"""The `alfworld` agent's episode: choose among the admissible commands until the game is won."""

import contextlib
import functools
import importlib.util
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from switchpoint.agents.options import fields_of, options_of
from switchpoint.agents.workers import Pool, Worker
from switchpoint.rollouts.handle import Model
from switchpoint.schemas.endpoint import Section
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.messages import Message
from switchpoint.schemas.task import Task

POINT = "next command"
GOAL_MARK = "Your task is to:"
INSTRUCTIONS = (
    "You are in a house, and act by one command a turn. You can carry one object at a time. "
    "Go to a place to see what is there, and open it if it is closed. Clean an object with a "
    "sinkbasin, heat it with a microwave, and cool it with a fridge. To look at an object under "
    "a lamp, carry it to the lamp and use the lamp."
)
INSTALL = "the alfworld agent needs its extra: pip install 'switchpoint[alfworld]'"


class Options(Section):
    workers: int = Field(16, ge=1, le=1024)  # games in play at once, one process each
    games_per_worker: int = Field(16, ge=1)  # each game leaks 34 MB until its worker ends
    seconds: float = Field(120.0, gt=0)  # for one reset or command


class Fields(BaseModel):
    game: Path


@contextlib.asynccontextmanager
async def agent(
    options: dict[str, Any], root: Path
) -> AsyncIterator[Callable[[Task, Model], Awaitable[bool]]]:
    settings = options_of(Options, options)
    if not all(map(importlib.util.find_spec, ("alfworld", "textworld", "fast_downward"))):
        raise UserError(INSTALL)
    start = functools.partial(Worker.of_module, "switchpoint.agents.alfworld.game")
    async with contextlib.aclosing(
        Pool(start, settings.workers, settings.games_per_worker)
    ) as pool:
        yield functools.partial(run, pool, settings.seconds, root)


async def run(pool: Pool, seconds: float, root: Path, task: Task, model: Model) -> bool:
    game = root / fields_of(Fields, task).game
    if not game.exists():
        raise UserError(f"task {task.id}: {game}: no such game")
    async with pool.lease() as worker:
        state = await worker.ask({"game": str(game)}, seconds)
        messages: list[Message] = [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": f"{_room(state['text'])}\n\n{task.prompt}"},
        ]
        while not state["won"]:  # the handle ends the episode at the step limit
            command = await model.choose(POINT, messages, state["commands"])
            before, state = state, await worker.ask({"command": command}, seconds)
            model.observe(unchanged=state["text"] == before["text"])
            messages += [
                {"role": "assistant", "content": command},
                {"role": "user", "content": state["text"]},
            ]
    return True


def _room(intro: str) -> str:
    """The game's first text without its banner and its goal, which is the task's prompt."""
    return intro.rpartition("=-")[2].partition(GOAL_MARK)[0].strip()
