"""A fork replays Cheap's prefix for free, and is the live policy that switches there."""

from contextlib import suppress

import pytest
from support.collecting import THREE_TURNS, collected, query, scripted, turn_of

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.rollouts.control import SwitchAt
from switchpoint.rollouts.job import Job
from switchpoint.schemas.errors import CallFault, UserError
from switchpoint.schemas.task import Task
from switchpoint.stages.session import open_session

pytestmark = pytest.mark.usefixtures("quick_retries")

TASK = Task(id="t0", prompt="t0")
PRICES = {"cheap": {"price": {"call": 1}}, "strong": {"price": {"call": 10}}}


async def play(config, *jobs):
    async with open_session(config) as session:
        return await session.play(jobs)


@pytest.mark.parametrize(
    ("mode", "checkpoint", "cost"), [("after_action", 2, 12), ("proposal", 3, 13)]
)
async def test_a_fork_pays_for_strong_alone_and_costs_what_live_does(
    tmp_path, mode, checkpoint, cost
):
    fork = Job(TASK, "fork", kept=2, style="raw")
    with scripted(tmp_path, checkpoint=mode, **PRICES) as (config, server):
        await collected(config)
        await play(config, fork, fork)
        await play(config, fork)
        assert [(call.model, turn_of(call.request)) for call in server.ledger[6:]] == [
            ("strong", 3)
        ]
        await play(config, Job(TASK, "live", route=SwitchAt(checkpoint, "raw")))
    rows = query(config, "SELECT kept, steps, cost FROM episodes WHERE arm IN ('fork', 'live')")
    assert rows == [(2, 3, cost)] * 2


async def test_a_restart_gives_strong_fresh_steps(tmp_path):
    with scripted(tmp_path, max_steps=3, **PRICES) as (config, server):
        await collected(config)
        await play(config, Job(TASK, "live", route=SwitchAt(2, "restart")))
    assert [turn_of(call.request) for call in server.ledger[6:]] == [1, 2, 1, 2, 3]
    assert query(config, "SELECT success, cost FROM episodes WHERE arm = 'live'") == [(True, 32)]


async def test_the_first_call_after_a_handoff_is_priced_with_a_cold_cache(tmp_path):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_cache_hit_tokens": 1000}
    prices = {
        "cheap": {"price": {"call": 0}},
        "strong": {"price": {"input": 1e3, "cached_input": 0}},
    }

    def respond(request):
        return Raw(200, completion(Reply("ok"), request) | {"usage": usage})

    with scripted(tmp_path, respond, **prices) as (config, _):
        await collected(config)
        await play(config, Job(TASK, "fork", kept=1, style="raw"))
    assert query(config, "SELECT cost FROM episodes WHERE arm = 'fork'") == [(1,)]
    assert query(config, "SELECT sum(cost) FROM spend") == [(0,)]


async def test_a_fork_that_cannot_replay_says_so_and_buys_nothing(tmp_path):
    source = "import time\n" + THREE_TURNS.replace("task.prompt", "str(time.time())")
    with scripted(tmp_path, source=source) as (config, server):
        await collected(config)
        tally = await play(config, Job(TASK, "fork", kept=1, style="raw"))
    assert tally.endings == {("fork", "no_outcome", "replay_mismatch"): 1}
    assert len(server.ledger) == 6


async def test_no_fork_is_run_with_another_agent(tmp_path):
    with scripted(tmp_path) as (config, _):
        await collected(config)
        (tmp_path / "agent.py").write_text(THREE_TURNS + "# edited")
        with pytest.raises(UserError, match="the agent changed"):
            await play(config, Job(TASK, "fork", kept=1, style="raw"))


class AsksInVain:
    id = "asks-in-vain"

    async def answer(self, request, llm, ask):
        with suppress(CallFault):
            await ask(request)


async def test_a_live_run_resumes_past_a_question_that_the_decider_refused(tmp_path):
    def respond(request):
        if request["model"] == "decider":
            return Raw(400, {"error": {"code": "context_length_exceeded"}})
        return Raw(503, "down") if down and turn_of(request) == 3 else "ok"

    down, live = False, Job(TASK, "live", delegate=AsksInVain())
    with scripted(tmp_path, respond) as (config, server):
        config.write_text(
            f'{config.read_text()}[decider]\nbase_url = "{server.url}"\nmodel = "decider"\n'
        )
        await collected(config)
        for down in (True, False):  # noqa: B007
            await play(config, live)
    assert query(config, "SELECT success FROM episodes WHERE arm = 'live'") == [(True,)]
    assert sum(call.status == 200 for call in server.ledger) == 9


@pytest.mark.parametrize(("result", "bought"), [("{turn}", 1), ("same", 2)])
async def test_a_fork_that_trims_nothing_is_not_bought_in_both_styles(tmp_path, result, bought):
    with scripted(tmp_path, source=THREE_TURNS.replace("{turn}", result), **PRICES) as (
        config,
        server,
    ):
        await collected(config)
        await play(config, *(Job(TASK, "fork", kept=2, style=s) for s in ("trimmed", "raw")))
    assert len(server.ledger) == 6 + bought
    assert (
        query(config, "SELECT success, cost FROM episodes WHERE arm = 'fork'") == [(True, 12)] * 2
    )
