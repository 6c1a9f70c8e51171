import json
from types import SimpleNamespace

import openai
import pytest
from support.world import simulated_project

from switchpoint.agents.simulated import agent, project
from switchpoint.agents.simulated.tasks import MAX_STEPS
from switchpoint.schemas.config import load_config
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.evaluate import evaluate
from switchpoint.stages.project import connect
from switchpoint.stages.serve import Options, serving
from switchpoint.stages.session import open_session
from switchpoint.storage.database import fetch


async def solves(client, task):
    headers = {
        "X-Switchpoint-Episode": task.id,
        "X-Switchpoint-Features": json.dumps(task.features),
    }

    async def chat(messages, **params):
        if sum(message["role"] == "assistant" for message in messages) == MAX_STEPS:
            raise TimeoutError
        reply = await client.chat.completions.create(
            model="any", messages=messages, extra_headers=headers, **params
        )
        return reply.choices[0].message.model_dump(exclude_unset=True)

    try:
        return await agent.run(task, SimpleNamespace(chat=chat))
    except TimeoutError:
        return False


async def test_serve_gets_the_success_and_cost_that_evaluation_measured(tmp_path):
    settings = {"tasks": 50, "budget": {"per_task": 0.03}, "deployment": {"styles": ["trimmed"]}}
    with simulated_project(tmp_path, **settings) as (config, server):
        async with open_session(config) as session:
            await collect(session)
            await evaluate(session)
        con = connect(config)
        tasks = [Task.from_row(row) for row in fetch(con, "FROM tasks WHERE split = 'test'")]
        server.ledger.clear()
        async with (
            serving(load_config(config), Options(port=0)) as served,
            openai.AsyncOpenAI(base_url=served.base_url, api_key="x") as client,
        ):
            solved = [await solves(client, task) for task in tasks]
    (measured,) = fetch(con, "FROM results WHERE selected AND split = 'test'")
    arms = map(project.settings("").get, ("cheap", "strong"))
    costs = [len(server.calls(arm["model"])) * arm["price"]["call"] for arm in arms]
    assert all(costs)
    assert sum(solved) / len(tasks) == pytest.approx(measured["success"])
    assert sum(costs) / len(tasks) == pytest.approx(measured["cost"])
