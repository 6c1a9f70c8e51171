import asyncio
import json
import random
import subprocess
import sys
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
import openai
import pytest
from support.serving import after, history, serve_process, write_policy
from support.world import write_project

from switchpoint.agents.simulated.replies import Raw, Reply
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.rollouts.gateway.episodes import Episodes
from switchpoint.rollouts.gateway.listener import listening
from switchpoint.rollouts.gateway.switches import Switches
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.config import load_config
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.model import Column
from switchpoint.schemas.policy import STRONG_ALONE, Mix, Score, Scored, load_policy
from switchpoint.stages.serve import Options, serving

TWO_REPEATS = after(2, repeat=1)


@pytest.fixture
def upstream():
    """Cheap always says the same, and is unsure of it; Strong never repeats itself."""

    def respond(request):
        if request["model"] == "cheap":
            return Reply("look", logprob=-1.0)
        return Reply(f"{request['model']} acts on {len(request['messages'])} messages")

    with simulated_server(respond) as server:
        yield server


class Caller:
    def __init__(self, session, url):
        self.session, self.url = session, url

    async def post(self, messages, episode=None, headers=(), base=None, **body):
        headers = dict(headers) | ({"X-Switchpoint-Episode": episode} if episode else {})
        url = f"{base or self.url}/chat/completions"
        async with self.session.post(
            url, json={"messages": messages, **body}, headers=headers
        ) as r:
            await r.read()
            return r

    async def role(self, *args, **kwargs):
        return (await self.post(*args, **kwargs)).headers["X-Switchpoint-Role"]

    async def play(self, steps, episode=None, actions=None):
        """The first letters of who answered each step."""
        actions, roles = [] if actions is None else actions, ""
        for _ in range(steps):
            response = await self.post(history(*actions), episode)
            actions.append((await response.json())["choices"][0]["message"]["content"])
            roles += response.headers["X-Switchpoint-Role"][0]
        return roles


@asynccontextmanager
async def gateway(policy, **options):
    options = Options(policy, port=0, **options)
    async with serving(None, options) as served, aiohttp.ClientSession() as session:
        yield Caller(session, served.base_url)


@pytest.mark.parametrize("episode", [None, "run"])
async def test_it_hands_off_for_good_and_other_runs_start_on_cheap(tmp_path, upstream, episode):
    async with gateway(write_policy(tmp_path, upstream.url, TWO_REPEATS)) as caller:
        assert await caller.play(6, episode) == "cccsss"
        assert await caller.play(4, episode and "another") == "cccs"


async def test_a_history_gets_the_answerer_that_the_followed_episode_got(tmp_path, upstream):
    chance = random.Random(0)
    upstream.respond = lambda request: chance.choice(["a", "b", "c", ""])
    rule = after(4, repeat=1, cycle=0.7, invalid=0.9, pressure=0.5, elapsed=0.1)
    handoffs = set()
    async with gateway(write_policy(tmp_path, upstream.url, rule, max_steps=12)) as caller:
        for run in range(12):
            actions = []
            followed = await caller.play(14, f"run {run}", actions)
            for name in ("", "joined {} {}"):
                asked = [(history(*actions[:t]), name.format(run, t)) for t in range(14)]
                assert "".join([(await caller.role(*each))[0] for each in asked]) == followed
            handoffs.add(followed.index("s"))
    assert len(handoffs) > 2


def test_kill_9_sends_no_episode_back_to_cheap(tmp_path, upstream):
    """Uncertainty is in no history, so only the state file can know of this handoff."""
    write_policy(tmp_path, upstream.url, after(1, uncertainty=1))

    def answerer(url, episode, *actions):
        client = openai.OpenAI(base_url=url.replace("/v1", f"/episodes/{episode}/v1"), api_key="x")
        return client.chat.completions.create(model="any", messages=history(*actions)).model

    with serve_process(tmp_path, "--policy", "policy.json") as (process, url):
        before = [answerer(url, "a", *["look"] * steps) for steps in range(3)]
        process.kill()
    with serve_process(tmp_path, "--policy", "policy.json") as (process, url):
        assert before == ["cheap", "cheap", "strong"]
        assert answerer(url, "a", "look", "look", "act") == "strong"
        assert answerer(url, "a") == "strong"  # even with its history summarised away
        assert answerer(url, "b", "look", "look", "act") == "cheap"
    assert process.wait() == 0


async def test_a_proposal_is_discarded_and_needs_an_id(tmp_path, upstream):
    policy = write_policy(tmp_path, upstream.url, TWO_REPEATS, checkpoint="proposal")
    actions = []
    async with gateway(policy) as caller:
        assert await caller.play(3, "run", actions) == "ccs"
        refused = await caller.post(history())
    async with gateway(policy) as caller:
        assert await caller.play(1, "run", actions) == "s"
    assert [call.model for call in upstream.ledger] == ["cheap"] * 3 + ["strong"] * 2
    assert (await refused.json())["error"]["code"] == "episode_id_required"


async def test_strong_gets_a_trimmed_history_also_without_an_id(tmp_path, upstream):
    messages = history("look", "look", "look")
    for result in messages[2::2]:
        result["content"] = "nothing"
    async with gateway(
        write_policy(tmp_path, upstream.url, TWO_REPEATS, style="trimmed")
    ) as caller:
        await caller.post(messages)
    assert upstream.calls("strong")[0].request["messages"] == messages[:3]


@pytest.mark.parametrize("episode", [None, "run"])
async def test_step_deferral_goes_back_to_cheap(tmp_path, upstream, episode):
    rule = Scored(scores=[Score(first=1, latest={"repeat": 1})], threshold=1, permanent=False)
    async with gateway(write_policy(tmp_path, upstream.url, rule)) as caller:
        assert await caller.play(6, episode) == "ccsccs"


async def test_a_mix_holds_through_an_episode_without_an_id(tmp_path, upstream):
    async with gateway(write_policy(tmp_path, upstream.url, Mix(share=0.5))) as caller:
        runs = set()
        for task in range(12):
            first = [{"role": "system", "content": f"task {task}"}]
            runs.add(tuple([await caller.role(first + history(*"ab"[:t])) for t in range(3)]))
    assert runs == {("cheap",) * 3, ("strong",) * 3}


async def test_features_come_by_header_or_url(tmp_path, upstream):
    rule = Scored(scores=[Score(first=0, task={"size": 1})], threshold=5)
    columns = [Column(name="size", feature="size", kind="number", fill=1)]
    async with gateway(write_policy(tmp_path, upstream.url, rule, columns=columns)) as caller:
        large = json.dumps({"size": 9, "kind": "a/b"})
        in_url = caller.url.replace("/v1", f"/features/{quote(large, safe='')}/v1")
        assert await caller.role(history()) == "cheap"
        assert await caller.role(history(), headers={"X-Switchpoint-Features": large}) == "strong"
        assert await caller.role(history(), base=in_url) == "strong"
        assert (
            await caller.post(history(), headers={"X-Switchpoint-Features": "[]"})
        ).status == 400


async def test_side_calls_are_not_steps(tmp_path, upstream):
    roles = ("cheap", "strong", "side:user")
    async with gateway(write_policy(tmp_path, upstream.url, STRONG_ALONE, roles=roles)) as caller:
        side = caller.url.replace("/v1", "/side/user/v1")
        assert await caller.role(history(), base=side) == "side:user"
        assert (await caller.post(history(), base=side.replace("user", "other"))).status == 404


async def test_the_cascade_answers_a_choice_that_it_is_sure_of(tmp_path, upstream):
    upstream.respond = lambda request: Reply("B", alternatives={"B": 0.99, "A": 0.01})
    cascade = Cascade(decider="decider", thresholds={"strong": {"door": 0.9}})
    roles = ("cheap", "strong", "decider")
    policy = write_policy(tmp_path, upstream.url, STRONG_ALONE, roles=roles, cascade=cascade)
    async with gateway(policy) as caller:
        note = {"choice": {"point": "door", "options": ["left", "right"]}}
        response = await caller.post(history(), switchpoint=note)
        assert await caller.role(history()) == "strong"
        assert (await caller.post(history(), switchpoint={"choice": 1})).status == 400
    assert response.headers["X-Switchpoint-Role"] == "decider"
    assert (await response.json())["choices"][0]["message"]["content"] == "right"


@pytest.mark.parametrize(("rule", "role"), [(TWO_REPEATS, "cheap"), (STRONG_ALONE, "strong")])
async def test_streams_carry_tool_calls_and_usage(tmp_path, upstream, rule, role):
    upstream.respond = lambda request: Reply("thus", calls=[("f", {"x": 1}), ("g", {"y": 2})])
    async with gateway(write_policy(tmp_path, upstream.url, rule)) as caller:
        chat = openai.AsyncOpenAI(base_url=caller.url, api_key="x").chat.completions
        options = {"include_usage": True}
        async with chat.stream(model="any", messages=history(), stream_options=options) as stream:
            final = await stream.get_final_completion()
    message = final.choices[0].message
    assert (final.model, message.content) == (role, "thus")
    assert [call.function.arguments for call in message.tool_calls] == ['{"x":1}', '{"y":2}']
    assert final.usage.prompt_tokens == upstream.ledger[0].input_tokens
    assert upstream.ledger[0].authorization is None


async def test_strong_is_relayed_as_it_writes_and_a_break_is_an_error(tmp_path):
    read = asyncio.Event()

    async def half_a_reply(request):
        response = aiohttp.web.StreamResponse()
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"index": 0, "delta": {"content": "so"}}]}\n\n')
        await read.wait()
        request.transport.abort()
        return response

    async with (
        asyncio.timeout(30),
        listening(half_a_reply) as url,
        gateway(write_policy(tmp_path, url, STRONG_ALONE)) as caller,
    ):
        chat = openai.AsyncOpenAI(base_url=caller.url, api_key="x").chat.completions
        stream = await chat.create(model="any", messages=history(), stream=True)
        assert (await anext(stream)).choices[0].delta.content == "so"
        read.set()
        with pytest.raises(openai.APIError, match="connection broke"):
            await anext(stream)


@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [
        (Raw(500), 502, "upstream_error"),
        (Raw(401), 502, "upstream_error"),
        (Raw(400, "maximum context length is 4096"), 400, "context_length_exceeded"),
    ],
)
async def test_a_failed_call_is_an_error_and_no_step(tmp_path, upstream, fault, status, code):
    working = upstream.respond
    async with gateway(write_policy(tmp_path, upstream.url, after(2, elapsed=1))) as caller:
        upstream.respond = lambda request: fault
        for _ in range(3):
            response = await caller.post(history(), "run")
        upstream.respond = working
        assert await caller.play(3, "run") == "ccs"
    assert (response.status, (await response.json())["error"]["code"]) == (status, code)


async def test_a_client_that_times_out_and_retries_pays_once(tmp_path, upstream):
    upstream.respond = lambda request: Reply("slow", delay=0.5)
    async with gateway(write_policy(tmp_path, upstream.url, TWO_REPEATS)) as caller:
        first = asyncio.create_task(caller.post(history(), "run"))
        while not upstream.ledger:
            await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.sleep(0.05)
        assert (await caller.post(history(), "run")).status == 200
    assert len(upstream.ledger) == 1


@pytest.mark.parametrize(
    "body",
    [
        b"not json",
        b"[]",
        b"[" * 100_000,
        b'{"messages": []}',
        b'{"messages": [{"content": "x"}]}',
        b'{"messages": [{"role": "assistant", "tool_calls": [{"function": 1}]}]}',
        b'{"messages": [{"role": "user"}], "tools": [{"function": {"parameters": 3}}]}',
        b'{"messages": [{"role": "user"}], "n": 2}',
        b'{"messages": [{"role": "user", "content": %b}]}' % (b"[" * 400 + b"]" * 400),
    ],
    ids=range(9),
)
async def test_a_malformed_request_is_refused_unpaid(tmp_path, upstream, body):
    async with gateway(write_policy(tmp_path, upstream.url, TWO_REPEATS)) as caller:
        response = await caller.session.post(f"{caller.url}/chat/completions", data=body)
        assert (response.status, upstream.ledger) == (400, [])
        assert (await response.json())["error"]["message"]


async def test_size_is_bounded_with_and_without_a_stated_length(tmp_path, upstream):
    async def pieces():
        for _ in range(3):
            yield b" " * 500

    policy = write_policy(tmp_path, upstream.url, TWO_REPEATS)
    async with gateway(policy, max_request_bytes=1000) as caller:
        assert (await caller.post(history("x" * 1000))).status == 413
        response = await caller.session.post(f"{caller.url}/chat/completions", data=pieces())
        assert response.status == 413


async def test_a_token_is_checked_and_without_one_web_pages_are_refused(
    tmp_path, upstream, monkeypatch
):
    policy = write_policy(tmp_path, upstream.url, TWO_REPEATS)
    async with gateway(policy) as caller:
        assert (await caller.post(history(), headers={"Origin": "null"})).status == 403
    monkeypatch.setenv("SWITCHPOINT_TOKEN", "sesame")
    async with gateway(policy) as caller:
        keys = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer sesame"}]
        statuses = [(await caller.post(history(), headers=key)).status for key in keys]
    assert statuses == [401, 401, 200]
    assert [call.authorization for call in upstream.ledger] == [None]


@pytest.mark.parametrize(
    ("rule", "fields", "options", "cause"),
    [
        (TWO_REPEATS, {"style": "restart"}, {}, "style is restart"),
        (after(1, off_course=1), {}, {}, "off_course"),
        (after(1, uncertainty=1), {"endpoint": {"logprobs": False}}, {}, "logprobs = false"),
        (TWO_REPEATS, {"roles": ["cheap"]}, {}, "no strong endpoint"),
        (TWO_REPEATS, {}, {"host": "0.0.0.0"}, "SWITCHPOINT_TOKEN"),
    ],
)
async def test_it_refuses_to_start(tmp_path, upstream, rule, fields, options, cause):
    with pytest.raises(UserError, match=cause):
        async with gateway(write_policy(tmp_path, upstream.url, rule, **fields), **options):
            pass


async def test_a_config_names_the_policy_and_replaces_its_endpoints(tmp_path, upstream, caplog):
    (tmp_path / "lake").mkdir()
    write_policy(tmp_path / "lake", upstream.url, STRONG_ALONE, strong_model="strong")
    config = load_config(write_project(tmp_path, upstream.url, strong={"model": "newer"}))
    async with serving(config, Options(port=0)) as served, aiohttp.ClientSession() as session:
        response = await Caller(session, served.base_url).post(history())
    assert response.headers["X-Switchpoint-Model"] == upstream.ledger[0].model == "newer"
    assert "measured with strong as strong, not newer" in caplog.text


def test_state_is_bounded_and_an_evicted_episode_stays_switched(tmp_path, upstream):
    policy = load_policy(write_policy(tmp_path, upstream.url, TWO_REPEATS))
    switches = Switches(tmp_path / "state", most=50)
    episodes = Episodes(policy, {}, None, switches, memory=100_000)
    for run in range(60):
        episodes.find(f"run {run}", {}, {"messages": history(*["look"] * 5)})
    assert 0 < len(episodes) < 10
    assert episodes.find("run 10", {}, {"messages": history()}).answerer == "strong"
    assert episodes.find("run 9", {}, {"messages": history()}).answerer == "cheap"


def test_serving_needs_none_of_the_pipelines_libraries():
    script = "import sys, switchpoint.commands.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"prefect", "polars", "duckdb", "pyarrow", "numpy", "scipy"} & set(loaded)
