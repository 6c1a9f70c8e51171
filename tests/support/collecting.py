"""Collecting with small scripted agents, and reading what was stored."""

from contextlib import contextmanager

from support.world import simulated_project, write_project

from switchpoint.stages.collect import collect
from switchpoint.stages.project import connect
from switchpoint.stages.session import open_session

# Three turns; it succeeds if the last reply is "ok".
THREE_TURNS = """
async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for turn in range(3):
        reply = await model.chat(messages)
        messages += [reply, {"role": "user", "content": f"result {turn} " + "x" * 300}]
    return reply["content"] == "ok"
"""


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request["messages"]) + 1


def task_of(request):
    return request["messages"][0]["content"]


def is_cheap(request):
    return "cheap" in request["model"]


@contextmanager
def scripted(folder, respond=lambda request: "ok", tasks=1, source=THREE_TURNS, **options):
    """A project whose tasks have the ids and prompts t0, t1, ..."""
    rows = [{"id": f"t{i}", "prompt": f"t{i}"} for i in range(tasks)]
    options = _named(options)
    with simulated_project(folder, respond, tasks=rows, source=source, **options) as project:
        yield project


def rewrite(folder, url, **options):
    write_project(folder, url, **{"source": THREE_TURNS} | _named(options))


def _named(options):
    return options | {arm: {"model": arm} | options.get(arm, {}) for arm in ("cheap", "strong")}


async def collected(config, **options):
    async with open_session(config) as session:
        return await collect(session, **options)


def query(config, text):
    return connect(config).execute(text).fetchall()


def endings(config):
    """(ending, reason) by arm, for a project with one task."""
    return {arm: rest for arm, *rest in query(config, "SELECT arm, ending, reason FROM episodes")}
