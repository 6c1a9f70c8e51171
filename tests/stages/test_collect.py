"""Never pay twice: identity, replay and the cap."""

import json
import re

import pytest
from support.collecting import THREE_TURNS, collected, query, rewrite, scripted, turn_of

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.schemas.errors import UserError
from switchpoint.stages.collect import plan_collect
from switchpoint.stages.project import Project, connect
from switchpoint.stages.session import open_session
from switchpoint.storage.lock import LakeBusy
from switchpoint.storage.trajectories import read_trajectories

pytestmark = pytest.mark.usefixtures("quick_retries")

TASK = {"id": "t0", "prompt": "t0"}


async def test_what_is_and_is_not_part_of_an_episodes_identity(tmp_path):
    edits = [
        ({}, 0, 0),
        ({"cheap": {"concurrency": 3, "price": {"call": 0.5}}}, 0, 0),
        ({"checkpoint": "proposal"}, 0, 0),
        ({"tasks": [TASK | {"split": "test", "group": "g", "features": {"n": 1}}]}, 0, 0),
        ({"tasks": [TASK | {"note": None}]}, 0, 0),
        ({"cheap": {"model": "cheap-2"}}, 1, 0),
        ({"strong": {"params": {"temperature": 0.5}}}, 0, 1),
        ({"strong": {"revision": "new weights"}}, 0, 1),
        ({"max_steps": 5}, 1, 1),
        ({"source": THREE_TURNS + "# edited"}, 1, 1),
        ({"tasks": [TASK | {"prompt": "other"}]}, 1, 1),
    ]
    with scripted(tmp_path) as (config, server):
        await collected(config)
    for edit, cheap, strong in edits:
        rewrite(tmp_path, "http://127.0.0.1:1", **{"tasks": [TASK]} | edit)
        plan = plan_collect(config)
        assert plan.episodes == {"cheap": cheap, "strong": strong}, edit
        assert (plan.stale.episodes if plan.stale else 0) == cheap + strong, edit
    assert len(server.ledger) == 6


async def test_a_new_cheap_keeps_strong_and_the_old_cheap_comes_back_free(tmp_path, caplog):
    with scripted(tmp_path, tasks=2) as (config, server):
        await collected(config)
        original = config.read_text()
        config.write_text(original.replace('model = "cheap"', 'model = "cheap-2"'))
        assert query(config, "SELECT count(*) FROM pairs") == [(2,)]  # the edit alone hides nothing
        await collected(config)
        assert "2 stored episodes" in caplog.text
        assert query(config, "SELECT DISTINCT model FROM steps ORDER BY 1") == [
            ("cheap-2",),
            ("strong",),
        ]
        config.write_text(original)
        assert (await collected(config)).ab["11"] == 2
    assert len(server.ledger) == 18


async def test_the_hint_for_an_edited_agent_keeps_its_episodes(tmp_path):
    with scripted(tmp_path) as (config, _):
        await collected(config)
    (tmp_path / "agent.py").write_text(THREE_TURNS + "# a comment")
    hint = re.search(r'agent_revision = ".*"', str(plan_collect(config).stale))[0]
    config.write_text(f"{hint}\n{config.read_text()}")
    assert plan_collect(config).pairs == 0


async def test_a_night_takes_new_tasks_then_unfinished_ones_then_repeats(tmp_path):
    with scripted(tmp_path, lambda r: Raw(500, "x") if turn_of(r) == 2 else "ok") as (
        config,
        server,
    ):
        await collected(config)
        server.respond = lambda request: "ok"
        tasks = [TASK, {"id": "t1", "prompt": "t1"}]
        rewrite(tmp_path, server.url, tasks=tasks, repeats=2)
        order = []
        for _ in range(4):
            await collected(config, limit=1)
            order += set(query(config, "SELECT task_id, repeat FROM pairs")) - set(order)
    assert order == [("t1", 0), ("t0", 0), ("t0", 1), ("t1", 1)]


async def test_an_agent_that_does_not_replay_starts_afresh_and_its_spend_is_kept(tmp_path):
    source = "import time\n" + THREE_TURNS.replace("task.prompt", "str(time.time())")
    broke = lambda request: Raw(402, "empty") if turn_of(request) == 3 else "ok"  # noqa: E731
    with scripted(tmp_path, broke, source=source) as (config, server):
        await collected(config)
        server.respond = lambda request: "ok"
        assert (await collected(config)).ab["11"] == 1
    billed = sum(call.status == 200 for call in server.ledger)
    assert query(config, "SELECT sum(calls) FROM spend") == [(billed,)] and billed > 6
    assert query(config, "SELECT count(*) FROM steps") == [(6,)]


async def test_calls_in_flight_together_are_one_step_also_on_replay(tmp_path):
    source = """
import asyncio
async def run(task, model):
    for turn in "ab":
        await asyncio.gather(*(model.chat([{"role": "user", "content": turn + n}]) for n in "123"))
    return True
"""
    respond = lambda r: Raw(400, "x") if r["messages"][0]["content"] == "b1" else "ok"  # noqa: E731
    with scripted(tmp_path, respond, source=source) as (config, server):
        await collected(config)
        server.respond = lambda request: "ok"
        await collected(config)
    assert query(config, "SELECT DISTINCT steps, success FROM episodes") == [(2, True)]
    assert query(config, "SELECT step, count(*) FROM steps GROUP BY 1 ORDER BY 1") == [
        (1, 6),
        (2, 6),
    ]
    assert sum(call.status == 200 for call in server.ledger) == 12


async def test_side_calls_are_paid_for_but_are_no_steps(tmp_path):
    source = """
def run(task, model):
    said = model.side("user").chat([{"role": "user", "content": "pretend"}])
    return model.chat([{"role": "user", "content": said["content"]}])["content"] == "ok"
"""
    with scripted(tmp_path, source=source, max_steps=1) as (config, server):
        side = f'[side.user]\nbase_url = "{server.url}"\nmodel = "user"\nprice = {{ call = 1 }}\n'
        config.write_text(config.read_text() + side)
        assert (await collected(config)).ab["11"] == 1
    assert query(config, "SELECT steps, cost FROM episodes ORDER BY arm") == [
        (1, 0.001),
        (1, 0.008),
    ]
    assert query(config, "SELECT cost FROM spend WHERE role = 'side:user'") == [(2,)]


@pytest.mark.parametrize("kind", ["async ", ""])
async def test_existing_openai_code_runs_unchanged(tmp_path, kind):
    wait = "await " if kind else ""
    source = f"""
{kind}def run(task, model):
    client, messages = model.openai(), [{{"role": "user", "content": "t"}}]
    first = {wait}client.chat.completions.create(model="gpt", messages=messages)
    messages += [first.choices[0].message, {{"role": "user", "content": "more"}}]
    text = ""
    stream = {wait}client.chat.completions.create(model="gpt", messages=messages, stream=True)
    {kind}for chunk in stream:
        text += chunk.choices[0].delta.content or ""
    while task.prompt == "t1":
        {wait}client.chat.completions.create(model="gpt", messages=messages)
    return text == "ok"
"""
    with scripted(tmp_path, source=source, tasks=2, max_steps=3) as (config, server):
        await collected(config)
    rows = query(config, "SELECT DISTINCT steps, ending, reason FROM episodes ORDER BY 1")
    assert rows == [(2, "success", None), (3, "failure", "step_limit")]
    assert {call.model for call in server.ledger} == {"cheap", "strong"}


async def test_messages_are_stored_once_when_the_history_is_rewritten(tmp_path):
    source = """
async def run(task, model):
    history = []
    for turn in range(8):
        history.append({"role": "user", "content": f"unique-{turn}-\\ud83d"})
        history.append(await model.chat([{"role": "system", "content": "rules"}, *history[-3:]]))
    return True
"""
    with scripted(tmp_path, source=source) as (config, server):
        await collected(config)
    [(key, stored)] = query(
        config, "SELECT key, string_agg(new_messages) FROM steps WHERE arm = 'cheap' GROUP BY 1"
    )
    assert [stored.count(text) for text in ("rules", "unique-0", "unique-5")] == [1, 1, 1]
    steps = read_trajectories(connect(config), [key])[key].steps
    sent = [call.request["messages"] for call in server.calls("cheap")]
    assert [step.calls[0].messages for step in steps] == sent


async def test_prices_apply_later_and_python_agrees_with_sql(tmp_path):
    details = {"cached_tokens": 600, "cache_write_tokens": 100}
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
    price = {"input": 3.0, "cached_input": 0.3, "cache_write": 4.0, "output": 15.0}
    each = (300 * 3 + 600 * 0.3 + 100 * 4 + 50 * 15) / 1e6

    def respond(request):
        return Raw(200, completion(Reply("ok"), request) | {"usage": usage})

    with scripted(tmp_path, respond, cheap={"price": price}, strong={"price": price}) as (
        config,
        _,
    ):
        assert (await collected(config)).spent == pytest.approx(6 * each)
    for view in ("spend", "episodes", "steps"):
        assert query(config, f"SELECT sum(cost) FROM {view}") == [(pytest.approx(6 * each),)]
    config.write_text(config.read_text().replace("15.0", "35.0"))
    assert query(config, "SELECT sum(cost) FROM spend") == [(pytest.approx(6 * (each + 0.001)),)]


async def test_missing_usage_is_charged_and_marked_as_an_estimate(tmp_path):
    respond = lambda r: Raw(200, completion(Reply("ok"), r) | {"usage": None})  # noqa: E731
    with scripted(tmp_path, respond, cheap={"price": {"input": 1.0}}) as (config, _):
        await collected(config)
    [row] = query(config, "SELECT cost, estimated, input_tokens FROM spend WHERE role = 'cheap'")
    assert row[0] == row[1] > 0 and row[2] is None
    assert query(config, "SELECT cost_estimated FROM episodes ORDER BY arm") == [(True,), (False,)]


async def test_near_the_cap_pairs_are_finished_and_the_cap_outlasts_the_run(tmp_path):
    paid = {"price": {"call": 1.0}}
    options = {"cheap": paid, "strong": paid, "budget": {"per_day": 40}}
    with scripted(tmp_path, tasks=30, **options) as (config, server):
        for _ in range(2):
            result = await collected(config)
            assert (result.halt_kind, result.ab["11"], len(server.ledger)) == ("cap", 6, 36)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"budget": None}, "set a cap"),
        ({"strong": {"base_url": "https://strong.invalid/v1", "price": None}}, "has no price"),
        ({"strong": {"api_key_env": "NO_SUCH_KEY"}}, "NO_SUCH_KEY"),
        ({"source": "import no_such_module"}, "agent.py, line 1"),
        ({"source": "def run(task): pass"}, r"\(task, model\)"),
        ({"agent": "sqll"}, "file.py:function"),
    ],
)
async def test_a_bad_set_up_is_refused_before_any_call(tmp_path, edit, message):
    with scripted(tmp_path, **edit) as (config, server), pytest.raises(UserError, match=message):
        await collected(config)
    assert not server.ledger


async def test_an_overlapping_run_buys_nothing(tmp_path):
    with scripted(tmp_path) as (config, server):
        async with open_session(config):
            with pytest.raises(LakeBusy):
                await collected(config)
    assert not server.ledger


async def test_free_edits_reach_the_views_without_a_collection(tmp_path):
    with scripted(tmp_path, tasks=3) as (config, _):
        await collected(config)
    tasks = [TASK | {"split": "test"}, {"id": "t1", "prompt": "new", "split": "dev"}]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    Project.open(config).sync()
    assert query(config, "SELECT task_id FROM pairs ORDER BY 1") == [("t0",), ("t1",)]
    assert query(config, "SELECT split FROM pairs WHERE task_id = 't0'") == [("test",)]


async def test_a_key_that_the_agent_puts_in_a_prompt_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED", "sk-planted-0123456789")
    source = "import os\n" + THREE_TURNS.replace("task.prompt", "os.environ['PLANTED']")
    with scripted(tmp_path, source=source, strong={"api_key_env": "PLANTED"}) as (config, _):
        await collected(config)
    stored = str(query(config, "FROM calls"))
    assert "[key]" in stored and "sk-planted" not in stored


async def test_the_openai_client_takes_a_response_that_breaks_its_schema(tmp_path):
    source = """
def run(task, model):
    reply = model.openai().chat.completions.create(model="m", messages=[{"role": "user"}])
    return reply.choices[0].message.content == "ok"
"""
    bare = Raw(200, {"choices": [{"message": {"content": "ok"}, "finish_reason": "eos"}]})
    with scripted(tmp_path, lambda request: bare, source=source) as (config, _):
        assert (await collected(config)).ab["11"] == 1
