"""The `sql` agent's episode: query until the model gives its answer, then grade that."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from switchpoint.agents.options import options_of
from switchpoint.agents.sql import prompt
from switchpoint.agents.sql.grading import is_right
from switchpoint.agents.sql.tables import Options, Tables
from switchpoint.rollouts.handle import Model
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.messages import Message, answer_of
from switchpoint.schemas.task import Outcome, Task

MAX_EXPECTED_ROWS = 1000


@contextlib.asynccontextmanager
async def agent(
    options: dict[str, Any], root: Path
) -> AsyncIterator[Callable[[Task, Model], Awaitable[Outcome]]]:
    settings = options_of(Options, options)
    async with contextlib.aclosing(Tables(settings, root)) as tables:
        await tables.load()
        yield functools.partial(run, tables, await prompt.opening(tables, settings.example))


async def run(tables: Tables, opening: list[Message], task: Task, model: Model) -> Outcome:
    expected = await expected_values(tables, task)
    messages = [*opening, {"role": "user", "content": task.prompt}]
    while True:  # the handle ends the episode at the step limit
        reply = await model.chat(messages)
        query, answer = prompt.read_reply(answer_of(reply))
        if answer is not None:
            return Outcome(is_right(answer, expected), details={"answer": answer})
        if query is None:
            model.observe(invalid=1.0)
            seen = prompt.REMINDER
        else:
            result = await tables.query(query)
            values = [value for row in result.rows for value in row if value is not None]
            model.observe(empty=not result.error and not values, many_values=len(values) > 1)
            seen = prompt.observation(result)
        messages += [reply, {"role": "user", "content": seen}]


async def expected_values(tables: Tables, task: Task) -> list[object]:
    """The task's `answer`, or else the result of its `query`. The model sees neither."""
    answer, query = task.data.get("answer"), task.data.get("query")
    if answer is not None:
        return answer if isinstance(answer, list) else [answer]
    if not isinstance(query, str):
        raise UserError(f"task {task.id}: the sql agent needs a field `answer` or `query`")
    result = await tables.query(query, MAX_EXPECTED_ROWS)
    if result.error or result.more or not result.rows:
        problem = result.error or f"it must give 1 to {MAX_EXPECTED_ROWS:,} rows"
        raise UserError(f"task {task.id}: field query: {problem}")
    return [value for row in result.rows for value in row]
