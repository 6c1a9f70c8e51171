"""Success, failure or no outcome: an outage is never a label."""

import pytest
from support.collecting import collected, endings, is_cheap, query, scripted, task_of, turn_of

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.schemas.errors import UserError

pytestmark = pytest.mark.usefixtures("quick_retries")

OVERFLOW = Raw(400, {"error": {"code": "context_length_exceeded"}})
SWALLOWS = """
async def run(task, model):
    for turn in range(50):
        try:
            await model.chat([{"role": "user", "content": "t"}, {"role": "assistant"}][:turn + 1])
        except BaseException:
            pass
    return True
"""
PARSES = """
import json, time
async def run(task, model):
    reply = await model.chat([{"role": "user", "content": task.prompt STAMP}])
    return json.loads(reply["content"])
"""


def cheap_meets(answer, at):
    return lambda request: answer if is_cheap(request) and turn_of(request) == at else "ok"


@pytest.mark.parametrize(
    ("answer", "at", "ending"),
    [
        ("wrong", 3, ["failure", None]),
        (Reply(None, finish_reason="length"), 3, ["failure", None]),
        (OVERFLOW, 2, ["failure", "context_overflow"]),
        (OVERFLOW, 1, ["no_outcome", "prompt_too_long"]),
        (Raw(500, {"error": "Context size has been exceeded."}), 2, ["no_outcome", "overloaded"]),
        (Raw(503, "down"), 2, ["no_outcome", "server"]),
        (Raw(400, "no"), 2, ["no_outcome", "bad_request"]),
        (Reply("ok", finish_reason="abort"), 3, ["no_outcome", "aborted"]),
        (Reply("ok", finish_reason="content_filter"), 3, ["no_outcome", "content_filter"]),
    ],
)
async def test_how_each_answer_ends_an_episode(tmp_path, answer, at, ending):
    with scripted(tmp_path, cheap_meets(answer, at)) as (config, _):
        await collected(config)
    assert endings(config) == {"cheap": ending, "strong": ["success", None]}
    assert query(config, "SELECT ab FROM pairs") == ([("01",)] if ending[0] == "failure" else [])


async def test_the_handle_remembers_a_fault_and_the_step_limit(tmp_path):
    respond = cheap_meets(Raw(500, "x"), 2)
    with scripted(tmp_path, respond, source=SWALLOWS, max_steps=4) as (config, server):
        await collected(config)
    assert endings(config) == {
        "cheap": ["no_outcome", "server"],
        "strong": ["failure", "step_limit"],
    }
    assert len(server.calls("strong")) == 4


async def test_an_outage_is_taken_up_later_without_paying_again(tmp_path):
    with scripted(tmp_path, cheap_meets(Raw(500, "x"), 3)) as (config, server):
        assert (await collected(config)).pending == 1
        server.respond, before = lambda request: "ok", len(server.ledger)
        result = await collected(config)
    assert (result.ab["11"], result.pending, result.no_outcome) == (1, 0, [])
    assert [turn_of(call.request) for call in server.ledger[before:]] == [3]


async def test_filtered_content_is_not_asked_again(tmp_path):
    with scripted(tmp_path, cheap_meets(Raw(400, {"code": "content_filter"}), 2)) as (
        config,
        server,
    ):
        await collected(config)
        assert (await collected(config)).planned.pairs == 0
    assert len(server.calls("cheap")) == 2


@pytest.mark.parametrize("stamp", ["", "+ str(time.time())"])
async def test_an_agent_error_is_never_resampled(tmp_path, stamp):
    source = PARSES.replace("STAMP", stamp)
    respond = lambda request: "{" if is_cheap(request) else "true"  # noqa: E731
    with scripted(tmp_path, respond, source=source) as (config, server):
        await collected(config)
        await collected(config)
    assert len(server.calls("cheap")) == 1
    assert endings(config)["cheap"] == ["no_outcome", "agent_error"]
    config.write_text('on_agent_error = "failure"\n' + config.read_text())
    assert (await collected(config)).ab["01"] == 1


async def test_an_error_that_does_not_recur_costs_nothing(tmp_path):
    source = """
seen = set()
async def run(task, model):
    reply = await model.chat([{"role": "user", "content": "t"}])
    if reply["content"] not in seen:
        seen.add(reply["content"])
        raise RuntimeError("flaky")
    return True
"""
    with scripted(tmp_path, lambda request: request["model"], source=source) as (config, server):
        assert (await collected(config)).ab["11"] == 1
    assert len(server.ledger) == 2


@pytest.mark.parametrize(
    ("last_line", "reason"),
    [
        ("raise switchpoint.EnvironmentFault('db down')", "environment"),
        ("raise ConnectionRefusedError()", "environment"),
        ("raise RuntimeError('wrapped') from OSError(28, 'disk full')", "environment"),
        ("return None", "agent_result"),
        ("return 0.7", "agent_result"),
        ("time.sleep(3)", "timeout"),
    ],
)
async def test_these_are_no_label_even_if_agent_errors_are(tmp_path, last_line, reason):
    source = f"""
import switchpoint, time
def run(task, model):
    model.chat([{{"role": "user", "content": "t"}}])
    {last_line}
"""
    options = {"on_agent_error": "failure", "episode_timeout": 1 if reason == "timeout" else 60}
    with scripted(tmp_path, source=source, **options) as (config, _):
        await collected(config)
    assert endings(config)["cheap"] == ["no_outcome", reason]


async def test_a_silently_truncated_prompt_voids_the_episode(tmp_path):
    def respond(request):
        body = completion(Reply("ok"), request)
        if is_cheap(request):
            tokens = min(body["usage"]["prompt_tokens"], 60)
            body["usage"] = {"prompt_tokens": tokens, "completion_tokens": 1}
        return Raw(200, body)

    with scripted(tmp_path, respond) as (config, _):
        await collected(config)
    assert endings(config) == {"cheap": ["no_outcome", "truncated"], "strong": ["success", None]}


async def test_a_server_that_reports_constant_usage_is_not_truncating(tmp_path):
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    with scripted(tmp_path, lambda r: Raw(200, completion(Reply("ok"), r) | usage)) as (config, _):
        assert (await collected(config)).ab["11"] == 1


async def test_with_one_arm_down_the_other_is_not_bought(tmp_path):
    respond = lambda request: "ok" if is_cheap(request) else Raw(503, "down")  # noqa: E731
    with scripted(tmp_path, respond, tasks=100) as (config, server):
        result = await collected(config)
    assert result.halt_kind == "endpoint" and "[strong]" in result.halt
    assert len({task_of(call.request) for call in server.calls("cheap")}) <= 3


async def test_a_few_tasks_that_always_fault_do_not_stop_the_rest(tmp_path):
    poisoned = ("t0", "t3", "t4", "t5", "t9")
    respond = lambda r: Raw(500, "x") if task_of(r) in poisoned and is_cheap(r) else "ok"  # noqa: E731
    with scripted(tmp_path, respond, tasks=40) as (config, _):
        result = await collected(config)
    assert (result.ab["11"], result.pending, result.halt) == (35, 5, None)


async def test_one_task_that_is_always_refused_fails_no_later_night(tmp_path):
    respond = lambda r: Raw(400, "no") if task_of(r) == "t1" else "ok"  # noqa: E731
    with scripted(tmp_path, respond, tasks=2) as (config, _):
        assert [(await collected(config)).halt for _ in range(2)] == [None, None]


async def test_an_agent_that_always_breaks_stops_the_run(tmp_path):
    source = PARSES.replace("STAMP", "")
    few = {"concurrency": 2}
    with scripted(tmp_path, tasks=200, source=source, cheap=few, strong=few) as (config, server):
        result = await collected(config)
    assert "JSONDecodeError" in result.halt
    assert len(server.ledger) < 60


async def test_an_unknown_side_endpoint_is_an_error_of_the_config(tmp_path):
    source = """
async def run(task, model):
    await model.side("user").chat([{"role": "user", "content": "t"}])
"""
    with (
        scripted(tmp_path, source=source) as (config, _),
        pytest.raises(UserError, match=r"side\.user"),
    ):
        await collected(config)
