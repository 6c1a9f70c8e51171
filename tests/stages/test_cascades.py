"""Live tests of delegation inside `evaluate`, and the policy that comes of them."""

import asyncio
import json
from types import SimpleNamespace

import openai
import pytest
from support.collecting import query
from support.delegation import all_right, doors, prefers, shadowed
from support.serving import after, write_policy

from switchpoint.agents.simulated.desk import agent, world
from switchpoint.agents.simulated.replies import Raw
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.fitting.candidates import CHEAP, STRONG
from switchpoint.rollouts.router import Router
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.policy import STRONG_ALONE, Candidate, load_policy
from switchpoint.schemas.task import Task
from switchpoint.schemas.thresholds import Point, Thresholds
from switchpoint.stages import cascades
from switchpoint.stages.evaluate import evaluate
from switchpoint.stages.serve import Options, serving
from switchpoint.stages.session import open_session

HANDOFF = Candidate(name="handoff", family="test", rule=after(2, elapsed=1))


def fitted(units, coverage=0.5, threshold=0.9):
    """Thresholds at which each of `units`, a list by LLM, takes a call."""
    known = {"reason": "", "decisions": 99, "saving": 1, "error_cost": 9, "coverage": coverage}
    points = [
        Point(
            point=name, llm=llm, threshold=threshold, calls=[u for u in own if name in u], **known
        )
        for llm, own in units.items()
        for name in sorted({name for unit in own for name in unit})
    ]
    return Thresholds(rule="safe", decider="decider", points=points)


async def tried(monkeypatch, units, fails, dear=(), cheap_will_do=False):
    """The names of the cascades that are measured, and of those that pass."""
    monkeypatch.setattr(cascades, "_thresholds_to_test", lambda project: fitted(units))
    measured = []

    def points(candidate):
        return set(candidate.cascade.points) if candidate.cascade else set()

    async def measure(candidate):
        measured.extend([candidate.name] if candidate.cascade else [])
        return SimpleNamespace(cost=sum(1 if p in dear else -1 for p in points(candidate)))

    def holds(candidate, baseline):
        return cheap_will_do if candidate == CHEAP else not fails(points(candidate))

    session = SimpleNamespace(project=None, flush=lambda: asyncio.sleep(0))
    passed = await cascades.trial(session, measure, holds, strong=STRONG, handoff=HANDOFF)
    return measured, [candidate.name.replace("delegate ", "") for candidate in passed]


async def test_only_points_that_are_cheaper_and_no_worse_alone_are_combined(monkeypatch):
    units = {"strong": [["a"], ["b"], ["harmful"], ["slow"]], "cheap": [["c", "stop"]]}
    measured, passed = await tried(monkeypatch, units, lambda p: "harmful" in p, dear=["slow"])
    assert len(measured) == len(set(measured)) == 7
    assert passed == [
        "Strong's a",
        "Strong's b",
        "Strong's a, b",
        "handoff + Cheap's c, stop",
        "handoff + Cheap's c, stop; Strong's a, b",
    ]


async def test_points_that_pass_alone_and_fail_together_are_not_kept_together(monkeypatch):
    _, passed = await tried(monkeypatch, {"strong": [["a"], ["b"]]}, lambda p: p >= {"a", "b"})
    assert passed == ["Strong's a", "Strong's b", "handoff + Strong's a"]


async def test_a_cheap_that_will_do_gets_a_cascade_too(monkeypatch):
    _, passed = await tried(monkeypatch, {"cheap": [["a"]]}, lambda p: False, cheap_will_do=True)
    assert "Cheap's a" in passed


def test_thresholds_that_hardly_moved_are_not_bought_again():
    units = {"strong": [["a"]]}
    assert cascades._much_the_same(fitted(units), fitted(units, 0.52, 0.89))
    assert not cascades._much_the_same(fitted(units), fitted(units, 0.3, 0.97))
    assert not cascades._much_the_same(fitted(units), fitted({"strong": []}))


async def test_evaluate_resumes_a_cascade_counts_its_calls_and_freezes_it(tmp_path, quick_retries):
    """Cheap is always wrong. The decision model is right, and unsure of the last door."""

    def respond(request):
        if request["model"] == "decider" and "room 1" in str(request["messages"]):
            return prefers(request, left=1.1)
        return "left" if "cheap" in request["model"] else all_right(request)

    async def evaluated():
        async with open_session(config) as session:
            return await evaluate(session)

    settings = {
        "evaluate": {"margin": 0.3, "training_forks": 0},
        "deployment": {"styles": []},
        "strong": {"retries": 0},
        "delegation": {"task_worth": 0.1},
    }
    with doors(tmp_path, respond, train=30, dev=12, gold=True, **settings) as (config, server):
        await shadowed(config)
        shadow_calls = len(server.calls("decider"))
        server.respond = lambda r: respond(r) if r["model"] == "decider" else Raw(503, "down")
        assert (await evaluated()).status == "unfinished"
        server.respond = respond
        result = await evaluated()
    policy = load_policy(result.policy_file)
    assert policy.cascade.thresholds == {"strong": {"door": 0.99}}
    assert policy.endpoints["decider"].model == "decider"
    [(success, cost)] = query(
        config, "SELECT success, cost FROM results WHERE selected AND split = 'dev'"
    )
    assert (success, cost) == (1, pytest.approx(0.008 + 3 * 0.0001))
    [(live,)] = query(config, "SELECT count(*) FROM episodes WHERE decider_usage IS NOT NULL")
    assert len(server.calls("decider")) - shadow_calls == 3 * live


@pytest.mark.parametrize("stream", [False, True])
async def test_serve_follows_the_cascade_for_an_unchanged_tool_calling_agent(tmp_path, stream):
    cascade = Cascade(decider="decider", thresholds={"strong": {"stop": 0.9, "tool": 0.9}})
    roles = ("cheap", "strong", "decider")
    messages = [{"role": "user", "content": world.ticket("ticket-00001")["prompt"]}]

    async def step(client):
        request = {"model": "any", "messages": messages, "tools": agent.TOOLS}
        if not stream:
            return (await client.chat.completions.create(**request)).choices[0].message
        async with client.chat.completions.stream(**request) as events:
            return (await events.get_final_completion()).choices[0].message

    def respond(request):
        if request["model"] != "decider":
            return world.Desk()(request)
        due = "look_up" if "Part 1" in str(request["messages"]) else "open_ticket"
        return prefers(request, no=99, **{due: 99})

    with simulated_server(respond) as server:
        path = write_policy(tmp_path, server.url, STRONG_ALONE, roles=roles, cascade=cascade)
        async with (
            serving(None, Options(policy=path, port=0)) as served,
            openai.AsyncOpenAI(base_url=served.base_url, api_key="none") as client,
        ):
            [first] = (await step(client)).tool_calls
            assert (first.function.name, server.calls("strong")) == ("open_ticket", [])
            call = first.model_dump(
                include={"id": True, "type": True, "function": {"name", "arguments"}}
            )
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": first.id, "content": "Part 1 is done."}
            )
            [second] = (await step(client)).tool_calls
    assert "source" in json.loads(second.function.arguments)
    assert len(server.calls("strong")) == 1


async def test_serve_takes_typed_choices_and_refuses_malformed_ones(tmp_path):
    cascade = Cascade(decider="decider", thresholds={"strong": {"door": 0.9}})
    roles, messages = ("cheap", "strong", "decider"), [{"role": "user", "content": "Which door?"}]
    with simulated_server(all_right) as server:
        path = write_policy(tmp_path, server.url, STRONG_ALONE, roles=roles, cascade=cascade)
        async with (
            serving(None, Options(policy=path, port=0)) as served,
            openai.AsyncOpenAI(base_url=served.base_url, api_key="none", max_retries=0) as client,
        ):

            def choose(**choice):
                note = {"switchpoint": {"choice": choice}}
                return client.chat.completions.create(model="m", messages=messages, extra_body=note)

            reply = await choose(point="door", options=["left", "right"])
            with pytest.raises(openai.BadRequestError, match="options"):
                await choose(point="door", options="left")
    assert reply.choices[0].message.content == "right"
    assert [call.model for call in server.ledger] == ["decider"]


async def test_the_router_asks_the_decision_model_then_cheap_then_strong(tmp_path):
    async def walk(task, model):
        turns = [[{"role": "user", "content": sure}] for sure in ("0.95", "0.7", "0.7", "0.55")]
        return [await model.choose("door", messages, ["left", "right"]) for messages in turns]

    def respond(request):
        if request["model"] != "decider":
            return "left"
        sure = float(request["messages"][0]["content"].split()[1])
        return prefers(request, right=sure, left=1 - sure)

    cascade = Cascade(
        decider="decider", thresholds={"cheap": {"door": 0.9}, "strong": {"door": 0.6}}
    )
    with simulated_server(respond) as server:
        path = write_policy(
            tmp_path,
            server.url,
            HANDOFF.rule,
            roles=("cheap", "strong", "decider"),
            endpoint={"price": {"call": 1}},
            cascade=cascade,
        )
        routed = await Router.load(path).run(walk, Task(id="t", prompt="p"))
    assert (routed.result, routed.kept) == (["right", "left", "right", "left"], 2)
    assert [call.model for call in server.ledger if call.model != "decider"] == ["cheap", "strong"]
    assert routed.cost == len(server.ledger) == 6
