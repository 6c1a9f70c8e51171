"""An episode holds little more than its history, and nothing once it has ended."""

import gc
import tracemalloc

import pytest
from support.collecting import collected, query, scripted

from switchpoint.endpoints.client import Client
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.task import Task
from switchpoint.stages.project import Project

ENDLESS = """
{kind}def run(task, model):
    while True:
        {wait}model.chat([{{"role": "user", "content": task.prompt}}])
        {then}
"""


def alive(kind):
    return sum(type(thing) is kind for thing in gc.get_objects())


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_recorded_step_takes_a_few_times_the_size_of_its_message():
    history = [{"role": "user", "content": f"{step} " + "x" * 300} for step in range(200)]
    tape, request = Tape(lambda row: None, "key", "task"), None
    tracemalloc.start()
    try:
        for step in range(1, 201):
            request = Request({"messages": history[:step]}, request)
            tape.record(request, Reply(b"{}", {}), "model", step)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 6 * len(request.encoded)


@pytest.mark.parametrize(("kind", "wait"), [("async ", "await "), ("", "")])
@pytest.mark.parametrize(("then", "reason"), [("", "step_limit"), ("1 / 0", "agent_error")])
async def test_an_episode_that_is_cut_short_is_freed_at_once(
    tmp_path, no_collector, kind, wait, then, reason
):
    source, before = ENDLESS.format(kind=kind, wait=wait, then=then), alive(Episode)
    with scripted(tmp_path, source=source, max_steps=2) as (config, _):
        await collected(config)
    assert query(config, "SELECT DISTINCT reason FROM episodes") == [(reason,)]
    assert alive(Episode) <= before


async def test_an_episode_that_is_not_recorded_keeps_no_history(tmp_path, no_collector):
    before = alive(Request)
    with scripted(tmp_path) as (config, _):
        client = Client("cheap", Project.open(config).config.endpoint("cheap"))
        episode = Episode(Task(id="t", prompt=""), {"cheap": client})
        await episode.complete({"messages": [{"role": "user", "content": "hello"}]})
        await client.close()
    assert episode.steps == 1 and alive(Request) <= before
