"""The handle's typed choices, and the cascade inside an episode, over HTTP."""

from contextlib import asynccontextmanager

import pytest
from support.delegation import all_right, prefers

from switchpoint.agents.simulated.replies import Raw, Reply
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.endpoints.client import Client
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.drive import drive
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.handle import Model
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import CallFault
from switchpoint.schemas.task import Task

MESSAGES = [{"role": "user", "content": "Orders #A17 and #B22 are late. #A17 was mine."}]
DOORS = ["left", "right"]


@asynccontextmanager
async def handle(respond, thresholds=None, production=True):
    with simulated_server(respond) as server:
        clients = {
            role: Client(role, Endpoint(base_url=server.url, model=role, retries=0))
            for role in ("cheap", "decider")
        }
        cascade = thresholds and Cascade(decider="decider", thresholds=thresholds)
        delegate = delegate_for(cascade, production=production)
        try:
            yield Model(Episode(Task(id="t", prompt="p"), clients, delegate=delegate)), server
        finally:
            for client in clients.values():
                await client.close()


async def test_a_choice_is_one_step_and_no_model_sees_its_gold_label():
    async with handle(lambda request: "I pick **Right**.") as (model, server):
        assert await model.choose("door", MESSAGES, DOORS, gold="secret") == "right"
        await model.chat(MESSAGES, gold={"tool": "secret"})
    assert model.episode.steps == 2
    assert model.episode.evidence.at("after_action", 1)["invalid"] == 0
    assert "- left\n- right" in server.ledger[0].request["messages"][-1]["content"]
    assert "secret" not in str([call.request for call in server.ledger])
    assert "options" not in MESSAGES[0]["content"]


async def test_a_reply_that_names_no_option_is_invalid_and_gives_the_nearest():
    async with handle(lambda request: "rihgt") as (model, _):
        assert await model.choose("door", MESSAGES, DOORS) == "right"
    assert model.episode.evidence.at("after_action", 1)["invalid"] == 1


async def test_a_lone_option_or_no_span_costs_no_call():
    async with handle(all_right) as (model, server):
        assert await model.choose("door", MESSAGES, ["left", "left"]) == "left"
        assert await model.span("order", MESSAGES, r"#Z\d+") is None
    assert server.ledger == []


async def test_a_plain_agent_has_choices_yes_no_and_spans():
    def agent(task, model):
        return (
            model.choose("door", MESSAGES, DOORS),
            model.confirm("late", MESSAGES, "Is it late?"),
            model.confirm("late", MESSAGES, "Is it late?"),
            model.span("order", MESSAGES, r"#(\w+)"),
        )

    answers = iter(["left", "Yes, it is.", "", "It is b22"])
    async with handle(lambda request: next(answers)) as (model, server):
        assert await drive(agent, model.episode) == ("left", True, False, "B22")
    assert "- A17\n- B22\n" in server.ledger[-1].request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("thresholds", "chosen", "asked"),
    [
        ({"cheap": {"door": 0.9}}, "right", ["decider"]),
        ({"cheap": {"door": 0.91}}, "left", ["decider", "cheap"]),
        ({"cheap": {"window": 0.1}}, "left", ["cheap"]),
        ({"strong": {"door": 0.1}}, "left", ["cheap"]),
    ],
)
async def test_the_threshold_of_this_point_and_this_llm_decides(thresholds, chosen, asked):
    def respond(request):
        return prefers(request, right=9) if request["model"] == "decider" else "left"

    async with handle(respond, thresholds) as (model, server):
        assert await model.choose("door", MESSAGES, DOORS) == chosen
    assert [call.model for call in server.ledger] == asked
    assert model.episode.steps == 1


OVERFLOW = Raw(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}})


@pytest.mark.parametrize("answer", [Reply("A", logprob=None), Reply("A", logprob=0.0), OVERFLOW])
async def test_with_no_confidence_even_a_threshold_of_zero_delegates_nothing(answer):
    def respond(request):
        return answer if request["model"] == "decider" else "right"

    async with handle(respond, {"cheap": {"door": 0.0}}, production=False) as (model, _):
        assert await model.choose("door", MESSAGES, DOORS) == "right"


async def test_an_outage_is_covered_in_production_and_never_measured_in_a_run():
    def respond(request):
        return Raw(500, "down") if request["model"] == "decider" else "right"

    async with handle(respond, {"cheap": {"door": 0.5}}) as (model, server):
        assert [await model.choose("door", MESSAGES, DOORS) for _ in range(3)] == ["right"] * 3
    assert len(server.calls("decider")) == 1
    async with handle(respond, {"cheap": {"door": 0.5}}, production=False) as (model, _):
        with pytest.raises(CallFault):
            await model.choose("door", MESSAGES, DOORS)
