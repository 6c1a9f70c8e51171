import asyncio
import json
import subprocess
import sys
import time

import psutil
import pytest
from pydantic import ValidationError
from support.world import simulated_project

from switchpoint.agents import command
from switchpoint.agents.simulated.replies import Raw, Reply
from switchpoint.rollouts.job import Job
from switchpoint.schemas.command import CommandAgent
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.project import connect
from switchpoint.stages.session import open_session
from switchpoint.storage.database import fetch

PYTHON = [sys.executable, "-S"]
PRELUDE = """
import http.client, json, os, sys, time
task = json.load(sys.stdin)
def post(text, url=os.environ["OPENAI_BASE_URL"], path="/chat/completions", wait=60, **body):
    _, _, host, base = url.split("/", 3)
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    connection = http.client.HTTPConnection(host, timeout=wait)
    try:
        connection.request("POST", f"/{base}{path}", json.dumps({"messages": messages, **body}))
        return connection.getresponse().read().decode()
    finally:
        connection.close()
def chat(*args, **body):
    return json.loads(post(*args, **body))["choices"][0]["message"]
def finish(success=True, **details):
    print("some logging")
    print(json.dumps({"success": success, **details}))
"""
ESCAPES = """
import subprocess
sleeper = subprocess.Popen(["sleep", "120"], start_new_session=True)
with open("pids", "a") as file:
    print(os.getpid(), sleeper.pid, file=file)
"""


def project(folder, program, respond=lambda request: request["model"], agent=(), **settings):
    spec = {"command": [*PYTHON, "agent.py"], **dict(agent)}
    settings = {"tasks": 1, "source": PRELUDE + program, "agent": spec} | settings
    return simulated_project(folder, respond, **settings)


async def collected(config):
    async with open_session(config) as session:
        await collect(session)
    return fetch(connect(config), "FROM episodes ORDER BY arm")


def details(episode):
    return json.loads(episode["details"])


def started(folder):
    file = folder / "pids"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


async def test_a_program_is_collected_once_and_forked(tmp_path):
    program = """
workspace = os.environ["SWITCHPOINT_WORKSPACE"]
messages = [{"role": "user", "content": f"Work in {workspace}"}]
for _ in range(3):
    messages += [chat(messages), {"role": "user", "content": "go on"}]
said = [message["content"] for message in messages[1::2]]
finish("strong" in said[-1], score=0.5, said=said, stops=len(task["data"]["route"]))
"""
    with project(tmp_path, program) as (config, server):
        cheap, strong = await collected(config)
        await collected(config)
        assert len(server.ledger) == 6
        async with open_session(config) as session:
            task = Task.from_row(fetch(connect(config), "FROM tasks")[0])
            await session.play([Job(task, "fork", kept=2, style="raw")])
    (fork,) = fetch(connect(config), "FROM episodes WHERE arm = 'fork'")
    assert (cheap["success"], strong["success"], cheap["steps"]) == (False, True, 3)
    assert (cheap["score"], details(cheap)["stops"]) == (0.5, task.features["depots"])
    assert details(fork)["said"] == ["simulated-cheap"] * 2 + ["simulated-strong"]
    assert [call.model for call in server.ledger[6:]] == ["simulated-strong"]


async def test_the_model_sees_one_workspace_path_and_the_program_its_own(tmp_path):
    program = 'finish(os.path.isdir(chat(os.environ["SWITCHPOINT_WORKSPACE"])["content"]))'
    with project(tmp_path, program, lambda request: request["messages"][0]["content"]) as made:
        assert [episode["success"] for episode in await collected(made[0])] == [True, True]
    first, second = (call.request["messages"] for call in made[1].ledger)
    assert first == second


async def test_streams_parallel_calls_and_side_calls(tmp_path):
    program = """
from concurrent.futures import ThreadPoolExecutor
events = post("first", stream=True).split("data: ")[1:]
list(ThreadPoolExecutor(3).map(chat, ["together"] * 3))
user = chat("aside", url=os.environ["SWITCHPOINT_SIDE_THE_USER_URL"])
finish(delta=json.loads(events[0])["choices"][0]["delta"], end=events[-1], user=user["content"])
"""

    async def respond(request):
        while request["messages"][0]["content"] == "together" and len(arm(request)) < 4:
            await asyncio.sleep(0.01)
        return Reply(request["model"], calls=[("f", {"x": 1})])

    def arm(request):
        return server.calls(request["model"])

    with project(tmp_path, program, respond) as (config, server):
        side = f'[side.the-user]\nbase_url = "{server.url}"\nmodel = "user"\n'
        config.write_text(config.read_text() + side)
        cheap, _ = await collected(config)
    (call,) = details(cheap)["delta"]["tool_calls"]
    assert (call["index"], call["function"]["arguments"]) == (0, '{"x":1}')
    assert (details(cheap)["end"], details(cheap)["user"]) == ("[DONE]\n\n", "user")
    assert (cheap["steps"], len(server.calls("simulated-cheap"))) == (2, 4)


async def test_a_grader_sees_the_workspace_and_the_output(tmp_path):
    program = 'open("made", "x").write(chat(sys.argv[1])["content"]); print(sys.argv[1])'
    grader = 'finish("strong" in open("made").read(), output=task["output"])'
    (tmp_path / "grade.py").write_text(PRELUDE + grader)
    prompt = "$(touch run) {root} 'quoted'"
    spec = {
        "command": [*PYTHON, "{root}/agent.py", "{prompt}"],
        "grade": [*PYTHON, "{root}/grade.py"],
        "in_workspace": True,
    }
    with project(tmp_path, program, agent=spec, tasks=[{"id": "a", "prompt": prompt}]) as made:
        cheap, strong = await collected(made[0])
    assert (cheap["success"], strong["success"]) == (False, True)
    assert details(cheap)["output"] == prompt + "\n"


@pytest.mark.parametrize(
    ("program", "settings", "told"),
    [
        ('chat("hi"); finish(); sys.exit("it broke")', {}, "status 1: it broke"),
        ('chat("hi"); print("done")', {}, "not 'done'"),
        ('chat("hi"); finish("no")', {}, "must end its output"),
        ('post("hi", path="/responses"); finish(False)', {}, "chat/completions"),
        ('chat("hi")', {"agent": {"grade": ["false"]}, "on_agent_error": "failure"}, "grading"),
        ('chat("hi"); os.kill(os.getpid(), 9)', {"on_agent_error": "failure"}, "status 137"),
    ],
)
async def test_no_outcome(tmp_path, program, settings, told):
    with project(tmp_path, program, **settings) as (config, server):
        episodes = await collected(config)
    assert [episode["success"] for episode in episodes] == [None, None]
    assert told in episodes[0]["detail"]
    assert len(server.ledger) <= 2


async def test_a_program_cannot_swallow_the_step_limit_or_an_outage(tmp_path):
    def respond(request):
        return "again" if "cheap" in request["model"] else Raw(500)

    program = 'for step in range(5): post(f"step {step}")\nfinish()'
    with project(tmp_path, program, respond, max_steps=2, strong={"retries": 0}) as (config, _):
        cheap, strong = await collected(config)
    assert (cheap["success"], cheap["reason"], cheap["steps"]) == (False, "step_limit", 2)
    assert (strong["success"], strong["reason"]) == (None, "server")


async def test_a_programs_own_retry_is_not_paid_for(tmp_path):
    program = """
for wait in (0.2, 60):
    try:
        finish(said=chat("hi", wait=wait)["content"])
        break
    except TimeoutError:
        time.sleep(0.1)
"""
    with project(tmp_path, program, lambda request: Reply("slow", delay=0.6)) as (config, server):
        episodes = await collected(config)
    assert [(episode["success"], episode["steps"]) for episode in episodes] == [(True, 1)] * 2
    assert len(server.ledger) == 2


async def test_keys_reach_the_endpoint_and_not_the_program(tmp_path, monkeypatch):
    for name in ("STRONG_KEY", "A_COPY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "sk-the-strong-secret")
    program = 'chat("hi"); finish("sk-the" not in str(os.environ) and os.environ["MINE"] == "1")'
    settings = {"strong": {"api_key_env": "STRONG_KEY"}, "agent": {"env": {"MINE": "1"}}}
    with project(tmp_path, program, **settings) as (config, server):
        assert [episode["success"] for episode in await collected(config)] == [True, True]
    assert server.calls("simulated-strong")[0].authorization == "Bearer sk-the-strong-secret"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to the keeper")
@pytest.mark.parametrize(("ending", "success"), [("finish()", True), ("time.sleep(120)", None)])
async def test_nothing_outlives_an_episode(tmp_path, ending, success):
    with project(tmp_path, ESCAPES + ending, episode_timeout=30 if success else 1) as (config, _):
        assert [episode["success"] for episode in await collected(config)] == [success] * 2
    assert started(tmp_path)
    wait_for(lambda: not any(map(psutil.pid_exists, started(tmp_path))))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to the keeper")
def test_nothing_outlives_kill_9(tmp_path):
    script = """
import asyncio
from switchpoint.stages import collect, session
async def main():
    async with session.open_session() as opened:
        await collect.collect(opened)
asyncio.run(main())
"""
    with (
        project(tmp_path, ESCAPES + "time.sleep(120)"),
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as run,
    ):
        try:
            wait_for(lambda: len(started(tmp_path)) == 4)
            assert all(map(psutil.pid_exists, started(tmp_path)))
        finally:
            run.kill()
    wait_for(lambda: not any(map(psutil.pid_exists, started(tmp_path))))


async def test_a_missing_program_is_named_before_anything_is_paid(tmp_path):
    with project(tmp_path, "", agent={"grade": ["./no-such"]}) as (config, server):
        with pytest.raises(UserError, match=r"agent\.grade: \./no-such is not found"):
            await collected(config)
        assert not server.ledger


def test_a_tasks_text_is_never_part_of_a_script():
    with pytest.raises(ValidationError, match="whole argument"):
        CommandAgent(command=["sh", "-c", "solve {prompt}"])


def test_the_revision_follows_the_code_and_not_its_output_or_folder(tmp_path):
    spec = CommandAgent(command=["node", "{root}/agent.js", "--log=out.json"])
    revisions = []
    for folder, code, output in [("a", "1", "x"), ("b", "1", "y"), ("c", "2", "y")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "agent.js").write_text(code)
        (tmp_path / folder / "out.json").write_text(output)
        revisions.append(command.revision(spec, tmp_path / folder))
    assert revisions[0] == revisions[1] != revisions[2]
