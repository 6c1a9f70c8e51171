"""The `dabench` agent's episode: run the model's code until it gives a final answer."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from switchpoint.agents.dabench import protocol
from switchpoint.agents.dabench.answers import grade
from switchpoint.agents.dabench.sandbox import Kind, Options, Sandbox, working_kind
from switchpoint.agents.options import fields_of, options_of
from switchpoint.rollouts.handle import Model
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.messages import Message
from switchpoint.schemas.task import Outcome, Task


class Fields(BaseModel, coerce_numbers_to_str=True):
    table: Path
    labels: dict[str, str] = Field(min_length=1)


@contextlib.asynccontextmanager
async def agent(
    options: dict[str, Any], root: Path
) -> AsyncIterator[Callable[[Task, Model], Awaitable[Outcome]]]:
    settings = options_of(Options, options)
    cores = asyncio.Semaphore(settings.workers)
    yield functools.partial(run, await working_kind(settings), settings, cores, root)


async def run(
    kind: Kind, options: Options, cores: asyncio.Semaphore, root: Path, task: Task, model: Model
) -> Outcome:
    fields = fields_of(Fields, task)
    table = root / fields.table
    if not table.is_file():
        raise UserError(f"task {task.id}: {table}: no such table")
    progress = protocol.Progress(task.prompt, table.name)
    model.inspect(progress.of_proposal)
    messages: list[Message] = [
        {"role": "system", "content": protocol.INSTRUCTIONS},
        {"role": "user", "content": task.prompt},
    ]
    async with contextlib.aclosing(Sandbox(kind, options, [table])) as sandbox:
        while True:  # the handle ends the episode at the step limit
            reply = await model.chat(messages)
            proposal = protocol.read_proposal(reply)
            if proposal.answer is not None:
                return grade(proposal.answer, fields.labels)
            execution, seen = None, protocol.REMINDER
            if proposal.code is not None:
                async with cores:
                    execution = await sandbox.run(proposal.code)
                seen = f"Observation: {execution.output or '(nothing was printed)'}"
            model.observe(**progress.of_execution(execution))
            messages += [reply, {"role": "user", "content": seen}]
