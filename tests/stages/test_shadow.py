import json

import pytest
from support.collecting import collected, query
from support.delegation import all_right, doors, prefers, shadowed
from support.world import simulated_project

from switchpoint.agents.simulated.desk import world as desk
from switchpoint.agents.simulated.replies import Raw, Reply
from switchpoint.schemas.errors import UserError
from switchpoint.stages.project import Project
from switchpoint.stages.shadow import plan_shadow
from switchpoint.stages.thresholds import load_thresholds, thresholds


def questions(server):
    return [json.dumps(call.request["messages"]) for call in server.calls("decider")]


async def test_training_episodes_are_shadowed_with_no_llm_call_and_nothing_asked_twice(tmp_path):
    def respond(request):
        wrong = request["model"] == "simulated-cheap" and "room 1" in str(request["messages"])
        return "left" if wrong else all_right(request)

    with doors(tmp_path, respond, train=3, dev=1, gold=True) as (config, server):
        await collected(config)
        episodes, llm_calls = query(config, "FROM episodes ORDER BY key"), len(server.ledger)
        plan = plan_shadow(config)
        assert (plan.tasks, plan.episodes, plan.calls, len(server.ledger)) == (3, 6, 9, llm_calls)
        assert (await shadowed(config, limit=1)).pending == 2
        assert [(await shadowed(config)).episodes for _ in range(2)] == [4, 0]
    assert len(server.ledger) - llm_calls == len(set(questions(server))) == 9
    assert query(config, "FROM episodes ORDER BY key") == episodes
    assert query(config, "SELECT calls FROM spend WHERE role = 'decider'") == [(9,)]
    assert query(config, "SELECT DISTINCT point, confidence, correct FROM decisions") == [
        ("door", 0.99, True)
    ]
    assert query(
        config, "SELECT arm, count(*), sum(llm_correct::INT) FROM decisions GROUP BY 1 ORDER BY 1"
    ) == [("cheap", 9, 6), ("strong", 9, 9)]


async def test_without_gold_correct_means_agreeing_with_the_llm(tmp_path):
    def respond(request):
        return {"simulated-cheap": "left", "simulated-strong": "hm"}.get(
            request["model"]
        ) or all_right(request)

    with doors(tmp_path, respond, train=1) as (config, _):
        await shadowed(config)
    rows = query(config, "SELECT DISTINCT arm, correct, llm_correct FROM decisions ORDER BY 1")
    assert rows == [("cheap", False, True), ("strong", None, None)]


async def test_an_outage_leaves_no_decision_and_the_next_run_buys_only_the_rest(
    tmp_path, quick_retries
):
    def failing(request):
        broken = request["model"] == "decider" and "room 1" in str(request["messages"])
        return Raw(503, "down") if broken else all_right(request)

    with doors(tmp_path, failing, decider={"retries": 1}) as (config, server):
        assert (await shadowed(config)).pending == 2
        assert query(config, "FROM decisions") == []
        server.respond = all_right
        assert (await shadowed(config)).pending == 0
    assert sum(call.status == 200 for call in server.calls("decider")) == 6
    assert query(config, "SELECT count(*) FROM decisions") == [(12,)]


@pytest.mark.parametrize(
    "answer", [Reply("A", logprob=None), Raw(400, {"error": {"message": "no logprobs here"}})]
)
async def test_a_decision_model_without_logprobs_is_soon_dropped_and_the_output_says_why(
    tmp_path, answer
):
    def respond(request):
        return answer if request["model"] == "decider" else "right"

    with doors(tmp_path, respond, train=12) as (config, server):
        result = await shadowed(config)
    assert "no logprobs" in result.problem and result.halt is None
    assert len(server.calls("decider")) < 30
    assert query(config, "SELECT DISTINCT confidence, correct FROM decisions") == [(None, None)]
    assert all(p.threshold is None and "no logprobs" in p.reason for p in thresholds(config).points)


async def test_decision_models_are_never_pooled_and_going_back_is_free(tmp_path):
    def respond(request):
        return prefers(request, left=3) if request["model"] == "other" else all_right(request)

    with doors(tmp_path, respond, train=1) as (config, server):
        await shadowed(config)
        first = config.read_text()
        config.write_text(first.replace('"decider"', '"other"'))
        with pytest.raises(UserError, match="switchpoint shadow"):
            thresholds(config)
        await shadowed(config)
        assert query(config, "SELECT DISTINCT confidence FROM decisions") == [(0.75,)]
        config.write_text(first)
        await shadowed(config)
    assert query(config, "SELECT DISTINCT confidence FROM decisions") == [(0.99,)]
    assert len(server.calls("decider")) == 3


async def test_thresholds_follow_each_llms_price_and_a_what_if_is_not_stored(tmp_path):
    with doors(tmp_path, train=40, delegation={"task_worth": 0.24}) as (config, _):
        await shadowed(config)
    cheap, strong = thresholds(config).points
    assert (cheap.saving, strong.saving, strong.error_cost) == pytest.approx((0.001, 0.008, 0.24))
    assert (strong.threshold, strong.calls) == (0.99, [["door"]])
    assert strong.saving_per_task == pytest.approx(3 * (0.008 - 0.0001))
    assert cheap.threshold is None and cheap.more_tasks > 100
    assert thresholds(config, rule="paper").points[0].threshold == 0.99
    assert load_thresholds(Project.open(config)).points == [cheap, strong]


async def test_the_cost_of_a_wrong_choice_is_the_success_that_it_loses(tmp_path):
    """Cheap errs in t0 to t3, and of those only t0 fails."""
    source = """
async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    door = await model.choose("door", messages, ["left", "right"], "right")
    return door == "right" or task.id != "t0"
"""

    def respond(request):
        errs = "cheap" in request["model"] and request["messages"][0]["content"] < "t4"
        return "left" if errs else all_right(request)

    settings = {"task_worth": 2.0, "rule": "paper"}
    with doors(tmp_path, respond, train=8, source=source, delegation=settings) as (config, _):
        await shadowed(config)
    assert [point.error_cost for point in thresholds(config).points] == [0.5, 2.0]
    # The exact 95% interval of 3 successes in 4 begins at 0.194.
    safe = thresholds(config, rule="safe").points[0]
    assert safe.error_cost == pytest.approx(2.0 * (1 - 0.194), abs=0.001)


async def test_a_tool_calling_agent_has_decision_points_with_no_change_to_its_code(tmp_path):
    source = desk.desk_agent_source().replace(", gold=gold(due)", "")
    assert source != desk.desk_agent_source()
    tasks = desk.make_tickets(train=6)
    with simulated_project(tmp_path, desk.Desk(), tasks=tasks, source=source) as (config, server):
        decider = (
            f'[decider]\nbase_url = "{server.url}"\nmodel = "{desk.DECIDER}"\nprice.call = 0\n'
        )
        config.write_text(config.read_text() + decider)
        result = await shadowed(config)
    listed = {"look_up.source", "tag.label", "refund.method", "refund.in_full"}
    assert {point.point for point in result.points} == {"stop", "tool", *listed}
    assert query(
        config, "SELECT DISTINCT saves_call FROM decisions WHERE choice IN ('write_note', 'yes')"
    ) == [(False,)]
    shares = {p.point: p.saving for p in thresholds(config).points if p.llm == "strong"}
    assert shares["refund.method"] == pytest.approx(0.008 / 4)
