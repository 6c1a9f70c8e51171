"""The `sql` agent in a collection, and the examples in data/."""

import tomllib
from contextlib import aclosing
from pathlib import Path

import pytest
from support.built_in import play, scripts

from switchpoint.agents.sql.loop import expected_values
from switchpoint.agents.sql.tables import Options, Tables
from switchpoint.schemas.config import load_config
from switchpoint.schemas.errors import UserError
from switchpoint.storage.task_file import read_tasks

DATA = Path(__file__).parents[2] / "data"
SQL = {"agent": "sql", "agent_options": {"tables": [str(DATA / "sql" / "orders.csv")]}}
GOLD = "SELECT count(id) FROM orders"


async def test_episodes_are_graded_and_diagnosed(tmp_path):
    cheap = ["Hm.", "SELECT nope FROM orders", "SELECT id FROM orders WHERE id < 0", "FROM orders"]
    strong = ["SELECT COUNT(*) FROM orders", "Answer: 80"]
    tasks = [
        {"id": "by-query", "prompt": "How many?", "query": GOLD},
        {"id": "by-answer", "prompt": "How many?", "answer": 81},
    ]
    respond = scripts(cheap, strong, primer=2)
    episodes, requests = await play(tmp_path, respond, tasks=tasks, max_steps=5, **SQL)
    assert episodes["by-query", "strong"]["ending"] == "success"
    assert episodes["by-answer", "strong"]["ending"] == "failure"
    lost = episodes["by-query", "cheap"]
    assert (lost["ending"], lost["reason"]) == ("failure", "step_limit")
    assert lost["signals"]["invalid"] == [1, 0, 0, 0]
    assert lost["signals"]["tool_error"][1:] == [1, 0, 0]
    assert lost["signals"]["empty"] == [0, 0, 1, 0]
    assert lost["signals"]["many_values"] == [0, 0, 0, 1]
    assert "Result: 80" in str(requests) and GOLD not in str(requests)


@pytest.mark.parametrize(
    ("fields", "message"), [({}, "needs a field"), ({"query": "FROM nope"}, "field query: ")]
)
async def test_a_task_that_cannot_be_graded_costs_no_call(tmp_path, fields, message):
    asked = []
    with pytest.raises(UserError, match=f"task t: .*{message}"):
        await play(tmp_path, asked.append, tasks=[{"id": "t", "prompt": "?", **fields}], **SQL)
    assert asked == []


async def test_every_example_task_has_an_answer():
    config = load_config(DATA / "sql" / "switchpoint.toml")
    async with aclosing(Tables(Options(**config.agent_options), config.root)) as tables:
        await tables.load()
        answers = [await expected_values(tables, t) for t in read_tasks(config.root / config.tasks)]
    assert len(answers) == 30 and answers[0] == [80]
    assert not any(None in answer for answer in answers)


@pytest.mark.parametrize("agent", ["sql", "alfworld", "dabench"])
def test_the_example_configs_load_and_have_a_cap(agent):
    path = DATA / agent / "switchpoint.toml"
    assert load_config(path).agent == agent
    assert tomllib.loads(path.read_text())["budget"]["per_day"] > 0
