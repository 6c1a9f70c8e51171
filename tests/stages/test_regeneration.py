"""From real rollouts and a teacher, over HTTP, to records; and what each edit costs."""

import json
from collections import Counter

import pytest
from support.world import simulated_project, write_project

from switchpoint.agents.simulated.world import CHEAP, STRONG, TEACHER
from switchpoint.stages.collect import collect
from switchpoint.stages.label import label
from switchpoint.stages.project import Project
from switchpoint.stages.records import load, rebuild, records
from switchpoint.stages.session import open_session
from switchpoint.storage.compaction import compact

# What comes of step t is signalled as 2 ** (t - 1), so a sum names the steps in it.
AGENT = """
async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for step in range(5):
        reply = await model.chat(messages)
        model.observe(mark=2.0**step)
        messages += [reply, {"role": "user", "content": f"result {step + 1}"}]
    return reply["content"] == "right"
"""
TASKS = [{"id": "t", "prompt": "Count.", "split": "train"}]


def respond(request):
    if request["model"] == TEACHER:
        return json.dumps({"start": 2, "end": 3, "reason": "It stalls."})
    return "right" if request["model"] == STRONG else "wrong"


async def pipeline(path):
    async with open_session(path) as session:
        await collect(session)
        await label(session)
    return records(path)


@pytest.mark.parametrize(("mode", "a", "b"), [("after_action", 2, 3), ("proposal", 3, 4)])
async def test_after_steps_2_to_3_spans_the_results_of_those_steps(tmp_path, mode, a, b):
    options = {"tasks": TASKS, "source": AGENT, "checkpoint": mode}
    with simulated_project(tmp_path, respond, **options) as (path, _):
        await pipeline(path)
    record = load(Project.open(path)).records.row(0, named=True)
    assert (record["a"], record["b"]) == (a, b)
    assert (record["lower_elapsed"], record["upper_elapsed"]) == (a - 1, b)
    assert (record["lower_mark"], record["upper_mark"]) == (1, 1 + 2 + 4)


async def test_an_edit_buys_only_what_it_made_stale_and_old_snapshots_outlive_it(tmp_path):
    edits = [
        ({}, {CHEAP: 5, STRONG: 5, TEACHER: 1}),
        ({"strong": {"price": {"call": 9.0}}, "fit": {"diagnostics": []}}, {}),
        ({"teacher": {"instructions": "Mark it early."}}, {TEACHER: 1}),
        ({"cheap": {"model": "cheap-2"}}, {"cheap-2": 5, TEACHER: 1}),
    ]
    options, built = {"tasks": TASKS, "source": AGENT}, []
    with simulated_project(tmp_path, respond, **options) as (path, server):
        for edit, calls in edits:
            write_project(tmp_path, server.url, **(options := options | edit))
            before = len(server.ledger)
            built.append(await pipeline(path))
            assert Counter(call.model for call in server.ledger[before:]) == calls
    compact(Project.open(path).lake, fewest=2)
    assert len({snapshot.id for snapshot in built}) == len(edits)
    assert [rebuild(path, s.id).hash for s in built[:3]] == [s.hash for s in built[:3]]
