import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from switchpoint import CallFault, Router, Task, UserError
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.policy import Policy, Score, Scored

AT_STEP_2 = Scored(scores=[Score(first=2)])


@pytest.fixture
def server():
    with simulated_server(lambda request: request["model"]) as running:
        yield running


def policy(server, rule=AT_STEP_2, **fields):
    endpoints = {
        role: Endpoint(base_url=server.url, model=role, price={"call": price})
        for role, price in (("cheap", 1), ("strong", 10))
    }
    return Policy(**{"name": "p", "family": "f", "rule": rule, "endpoints": endpoints} | fields)


def plain(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for _ in range(3):
        messages += [model.chat(messages), {"role": "user", "content": "go on"}]
    return [message["content"] for message in messages[1::2]]


async def waiting(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for _ in range(3):
        messages += [await model.chat(messages), {"role": "user", "content": "go on"}]
    return [message["content"] for message in messages[1::2]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("agent", [plain, waiting])
def test_one_router_serves_many_loops_and_threads(server, tmp_path, agent):
    (tmp_path / "policy.json").write_bytes(policy(server).dumps())
    router = Router.load(tmp_path / "policy.json")
    runs = [asyncio.run(router.run(agent, "a task")) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        runs += pool.map(lambda _: router.run_sync(agent), range(4))
    router.close()
    for run in runs:
        assert (run.result, run.kept, run.cost) == (["cheap", "cheap", "strong"], 2, 12)
    assert "switchpoint" not in [thread.name for thread in threading.enumerate()]


async def test_the_handle_is_there_for_code_that_is_no_function(server):
    ended, task = [], Task(id="t", prompt="a task")
    router = Router(policy(server), on_episode=ended.append)
    async with router.episode(task) as model:
        assert (await waiting(task, model))[-1] == "strong"
    with router.episode(task) as model:
        assert plain(task, model)[-1] == "strong"
    await router.aclose()
    assert [(run.task_id, run.kept, run.steps) for run in ended] == [("t", 2, 3)] * 2


@pytest.mark.parametrize("style", ["raw", "restart"])
def test_watching_reports_the_handoff_and_never_calls_strong(server, style):
    run = Router(policy(server, style=style), watch_only=True).run_sync(plain)
    assert (run.result, run.kept, len(server.ledger)) == (["cheap"] * 3, 2, 3)


def test_a_restart_calls_the_agent_again_so_a_bare_handle_is_refused(server):
    router = Router(policy(server, style="restart"))
    run = router.run_sync(plain)
    assert (run.result, run.cost) == (["strong"] * 3, 32)
    with pytest.raises(UserError, match="give the agent to"):
        router.episode()


def test_the_step_limit_is_an_ordinary_ending(server):
    router = Router(policy(server, max_steps=2))
    run = router.run_sync(plain)
    assert (run.result, run.stopped) == (None, "step_limit")
    with pytest.raises(CallFault, match="step_limit"), router.episode() as model:
        plain(Task(id="t", prompt=""), model)


def test_endpoints_can_be_replaced_and_a_missing_key_shows_before_any_call(server, caplog):
    measured = policy(server, strong_model="strong")
    router = Router(measured, endpoints={"strong": {"model": "newer"}})
    assert router.run_sync(plain).result[-1] == "newer" and "not newer" in caplog.text
    keyless = Router(measured, endpoints={"strong": {"api_key_env": "NO_SUCH_KEY"}})
    with pytest.raises(UserError, match="NO_SUCH_KEY is not set"):
        keyless.run_sync(plain)
    assert len(server.ledger) == 3
    with pytest.raises(UserError, match=r"'cheap'.*base_url"):
        Router(policy(server, endpoints={}))


def test_it_runs_without_the_pipeline_s_libraries_and_exits_quietly(server, tmp_path):
    (tmp_path / "policy.json").write_bytes(policy(server).dumps())
    script = (
        "import sys, switchpoint\n"
        "router = switchpoint.Router.load('policy.json')\n"
        "router.run_sync(lambda task, model: model.chat([{'role': 'user', 'content': 'hi'}]))\n"
        "print({'prefect', 'polars', 'duckdb', 'pyarrow', 'numpy', 'scipy'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("set()\n", "")


async def test_an_id_may_be_a_number_and_a_dict_is_told_what_to_be(server):
    router = Router(policy(server))
    assert (await router.run(waiting, Task(id=17, prompt="x", group=3))).task_id == "17"
    with pytest.raises(UserError, match=r"is a dict; give a prompt, or Task\("):
        await router.run(waiting, {"id": "a", "prompt": "x"})
    await router.aclose()
