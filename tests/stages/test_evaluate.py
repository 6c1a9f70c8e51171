import json

import pytest
from support import logs
from support.collecting import collected, is_cheap, query
from support.evaluating import AGENT, evaluated, looping, respond, rows
from support.world import write_project

from switchpoint.agents.simulated.replies import Raw
from switchpoint.cli import main
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.policy import load_policy
from switchpoint.stages.evaluate import plan_evaluate
from switchpoint.stages.import_logs import import_logs
from switchpoint.verdict_screen import show

RAW = {"styles": ["raw"]}
HANDOFF = 2 / 3 * 0.003 + 1 / 3 * 0.010  # Cheap's three calls, or two and then one of Strong's


def chosen(result, split="dev"):
    (line,) = (line for line in result.results if line.selected and line.split == split)
    return line


async def test_it_finds_the_handoff_and_a_second_run_buys_nothing(tmp_path, capsys):
    with looping(tmp_path, tasks=rows(test=102)) as (config, server):
        await collected(config)
        plan, before = plan_evaluate(config), len(server.ledger)
        first = await evaluated(config)
        paid = server.ledger[before:]
        repeated = await evaluated(config)
        (tmp_path / "lake/evaluation.json").unlink()
        second = await evaluated(config)
        assert len(server.ledger) == before + len(paid)
    assert not any(is_cheap(call.request) for call in paid)
    assert first.measuring_cost == pytest.approx(0.008 * len(paid))
    assert first.bought <= sum(plan.forks.values()) and first.measuring_cost <= plan.cost
    assert (first.verdict.kind, first.looks, first.replaced) == ("route", 1, True)
    assert first.payback_tasks == pytest.approx(first.spent / (0.024 - HANDOFF), abs=1)
    assert second == repeated == first.model_copy(update={"bought": 0, "replaced": False})
    assert plan_evaluate(config).cost == 0
    stored = query(config, "SELECT split, success, cost, measured FROM results WHERE selected")
    assert sorted(stored) == [(s, 1, pytest.approx(HANDOFF), True) for s in ("dev", "test")]
    assert load_policy(tmp_path / "lake/policy.json").id == first.policy_id
    show(first)
    assert "Verdict: Route." in capsys.readouterr().out


async def test_a_limit_stops_it_before_anything_is_frozen_and_nothing_is_paid_twice(tmp_path):
    with looping(tmp_path) as (config, server):
        await collected(config)
        before = len(server.ledger)
        stopped = await evaluated(config, limit=15)
        assert (stopped.status, stopped.bought, stopped.verdict) == ("unfinished", 15, None)
        assert not (tmp_path / "lake/policy.json").exists()
        done = await evaluated(config)
    assert done.forks == 15 + done.bought
    assert done.measuring_cost == pytest.approx(0.008 * (len(server.ledger) - before))


async def test_new_tasks_keep_the_policy_and_only_a_grown_test_split_is_a_new_look(tmp_path):
    seen = []
    with looping(tmp_path) as (config, server):
        for sizes in ((12, 36, 12), (21, 42, 13), (21, 42, 24)):
            write_project(tmp_path, server.url, tasks=rows(*sizes), source=AGENT, deployment=RAW)
            await collected(config)
            result = await evaluated(config)
            seen.append((result.policy_id, result.looks, result.test.tasks))
    assert seen == [(seen[0][0], 1, 12), (seen[0][0], 1, 12), (seen[0][0], 2, 24)]


async def test_only_what_the_deployment_declares_is_selected(tmp_path):
    with looping(tmp_path, deployment={"styles": []}) as (config, server):
        await collected(config)
        plain = await evaluated(config)
        assert plain.bought == 0 and chosen(plain).style is None
        assert any("A restart does better" in note for note in plain.notes)
        for declared, style in (
            ({"styles": ["restart"]}, "restart"),
            ({"styles": ["restart"], "signals": ["tool_error"]}, None),
        ):
            write_project(tmp_path, server.url, tasks=rows(), source=AGENT, deployment=declared)
            assert chosen(await evaluated(config)).style == style


async def test_an_agent_that_cannot_replay_is_run_live_on_every_task(tmp_path, quick_retries):
    stamped = "import uuid\n" + AGENT.replace("task.prompt", 'f"{task.prompt} {uuid.uuid4()}"')
    with looping(tmp_path, source=stamped, tasks=rows(12, 36, 6)) as (config, _):
        await collected(config)
        result = await evaluated(config)
        (tmp_path / "lake/evaluation.json").unlink()
        assert (await evaluated(config)).bought == 0
    assert result.forks == 0 and any("does not repeat" in note for note in result.notes)
    for split, tasks in (("dev", 36), ("test", 6)):
        line = chosen(result, split)
        assert (line.tasks, line.measured, line.cost) == (tasks, True, pytest.approx(HANDOFF))


async def test_an_outage_is_never_a_result(tmp_path, quick_retries):
    with looping(tmp_path, strong={"retries": 0}) as (config, server):
        await collected(config)
        server.respond = lambda request: Raw(503, {"error": {"message": "down"}})
        down = await evaluated(config)
        assert (down.status, down.results, down.selected) == ("unfinished", [], None)
        server.respond = respond
        assert chosen(await evaluated(config)).success == 1


async def test_a_fork_that_strong_refuses_sets_its_pair_aside_and_says_so(tmp_path, quick_retries):
    with looping(tmp_path, tasks=rows(dev=42)) as (config, server):
        await collected(config)
        refusal = Raw(400, {"error": {"code": "content_filter", "message": "content filtered"}})
        server.respond = lambda r: refusal if r["messages"][0]["content"] == "3 dev" else respond(r)
        result = await evaluated(config)
    assert (chosen(result).tasks, chosen(result).success) == (41, 1)
    assert any(
        "content_filter" in note and "set aside for that: 1" in note for note in result.notes
    )


async def test_a_recurring_exception_of_the_agent_counts_as_a_failure(tmp_path):
    brittle = AGENT.replace(
        'return reply["content"] == "move 3"', 'return {"move 3": True}[reply["content"]]'
    )
    with looping(tmp_path, source=brittle, tasks=rows(3, 6, 3)) as (config, _):
        await collected(config)
        result = await evaluated(config)
    assert next(line for line in result.results if line.policy == "cheap").success == pytest.approx(
        2 / 3
    )


async def test_step_deferral_runs_live_on_request(tmp_path):
    options = {"tasks": rows(6, 6, 0), "evaluate": {"step_deferral": True}}
    with looping(tmp_path, **options) as (config, _):
        await collected(config)
        result = await evaluated(config)
    lines = [line for line in result.results if line.family == "deferral"]
    assert all(line.measured for line in lines) and result.live_runs == 6 * len(lines)
    assert min(line.cost for line in lines) == pytest.approx(HANDOFF)


@pytest.mark.parametrize("sizes", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 2, 2)])
async def test_a_tiny_sample_gets_a_safe_policy_and_a_request_for_more(tmp_path, sizes):
    with looping(tmp_path, tasks=rows(*sizes)) as (config, _):
        await collected(config)
        result = await evaluated(config)
    assert (result.selected, result.verdict.kind) == ("strong", "collect")
    show(result)


async def test_with_no_development_split_the_better_model_is_frozen(tmp_path):
    def only_cheap_succeeds(request):
        return "move 3" if is_cheap(request) else "lost"

    options = {"tasks": rows(12, 0, 12), "deployment": {"signals": ["repaet"]}}
    with looping(tmp_path, only_cheap_succeeds, **options) as (config, _):
        assert "did you mean repeat?" in plan_evaluate(config).notes[0]
        await collected(config)
        result = await evaluated(config)
    assert (result.selected, result.verdict.kind) == ("cheap", "use_cheap")


async def test_it_refuses_to_fork_with_a_model_that_was_not_collected(tmp_path):
    with looping(tmp_path, tasks=rows(1, 1, 1)) as (config, server):
        assert (await evaluated(config)).status == "no_pairs"
        await collected(config)
        write_project(
            tmp_path, server.url, tasks=rows(1, 1, 1), source=AGENT, strong={"model": "x"}
        )
        with pytest.raises(UserError, match="collect` first"):
            await evaluated(config)


def test_imported_logs_measure_restarts_and_mark_the_rest_as_estimates(
    tmp_path, monkeypatch, capsys
):
    lost = [n % 3 == 0 for n in range(120)]
    runs = [logs.chat(n, not bad, "aaa" if bad else "abc") for n, bad in enumerate(lost)]
    cheap = logs.write_lines(tmp_path / "cheap.jsonl", runs)
    strong = logs.write_lines(tmp_path / "strong.jsonl", [logs.chat(n, True) for n in range(120)])
    import_logs(tmp_path, cheap=cheap, strong=strong)
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", "--out", "."]) == 2
    assert main(["evaluate", "--json", "--out", "new/copy.json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert any("assumed to cost 6.75" in note for note in result["notes"])
    assert load_policy("new/copy.json").id == result["policy_id"]
    lines = {line["policy"]: line for line in result["results"] if line["split"] == "dev"}
    restart, raw = lines["step 2, restart"], lines["step 2, raw"]
    assert (restart["measured"], restart["cost"], raw["measured"]) == (True, 2 + 2 * 6.75, False)
    assert lines[result["selected"]]["measured"]
