import tomllib
from types import SimpleNamespace

import openai
import pytest
from support.world import write_project

from switchpoint.agents.simulated import agent
from switchpoint.agents.simulated.replies import Drop, Raw, Reply, completion
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.agents.simulated.tasks import MAX_STEPS, make_tasks
from switchpoint.agents.simulated.world import CHEAP, STRONG, World

HELLO = [{"role": "user", "content": "hello"}]


class OutOfSteps(Exception):
    pass


async def play(task, switch_after):
    steps = []

    async def chat(messages, **params):
        if len(steps) == MAX_STEPS:
            raise OutOfSteps
        request = {"model": CHEAP if len(steps) < switch_after else STRONG, "messages": messages}
        steps.append(completion(World()(request), request)["choices"][0]["message"])
        return steps[-1]

    try:
        seen = SimpleNamespace(prompt=task["prompt"], data=task)
        return await agent.run(seen, SimpleNamespace(chat=chat)), steps
    except OutOfSteps:
        return False, steps


async def test_strong_beats_cheap_and_rescues_less_often_when_called_late():
    tasks = make_tasks(200)
    strong, early, late, cheap = [
        sum([(await play(task, switch_after))[0] for task in tasks])
        for switch_after in (0, 4, 11, MAX_STEPS)
    ]
    assert min(strong, early) > late > cheap > 0


async def test_the_world_is_deterministic():
    for task in make_tasks(20):
        assert await play(task, 5) == await play(task, 5)


def test_the_server_bills_what_the_client_reads():
    reply = Reply("A", calls=[("look", {"at": "x"})], alternatives={"B": 0.1, "A": 0.9})
    with simulated_server(lambda request: reply) as server:
        chat = openai.OpenAI(base_url=server.url, api_key="k").chat.completions
        short = chat.create(model="m", messages=HELLO)
        long = chat.create(model="m", messages=HELLO * 9, logprobs=True, top_logprobs=1)
        with chat.stream(model="m", messages=HELLO) as stream:
            streamed = stream.get_final_completion().choices[0].message
    assert short.choices[0].logprobs is None
    assert [top.token for top in long.choices[0].logprobs.content[0].top_logprobs] == ["A"]
    assert streamed.tool_calls[0].function.arguments == '{"at":"x"}'
    assert short.usage.prompt_tokens == server.ledger[0].input_tokens < long.usage.prompt_tokens
    assert server.ledger[0].authorization == "Bearer k"


@pytest.mark.parametrize(
    ("answer", "error"), [(Raw(429), openai.RateLimitError), (Drop(), openai.APIConnectionError)]
)
def test_the_server_plays_faults(answer, error):
    with simulated_server(lambda request: answer) as server, pytest.raises(error):
        client = openai.OpenAI(base_url=server.url, api_key="k", max_retries=0)
        client.chat.completions.create(model="m", messages=HELLO)
    assert server.ledger[0].input_tokens == 0


def test_settings_can_be_overridden(tmp_path):
    path = write_project(tmp_path, "http://127.0.0.1:1/v1", cheap={"concurrency": 2}, teacher=None)
    config = tomllib.loads(path.read_text())
    assert (config["cheap"]["concurrency"], config["cheap"]["model"]) == (2, CHEAP)
    assert "teacher" not in config
