import json
from dataclasses import replace

import pytest
from support.collecting import THREE_TURNS, is_cheap, query, scripted, turn_of
from support.running import eventually
from support.world import simulated_project

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.agents.simulated.world import World
from switchpoint.cli import main
from switchpoint.stages.check import check
from switchpoint.stages.session import open_session

pytestmark = pytest.mark.usefixtures("quick_retries")


def refused(status, message):
    return Raw(status, {"error": {"message": message}})


async def problems(config):
    """What is not ok, as {"subject: probe": "status: detail; fix"}."""
    async with open_session(config, "check") as session:
        result = await check(session)
    found = [finding for finding in result.findings if finding.status != "ok"]
    assert all(finding.fix for finding in found)
    assert result.ok == all(finding.status != "fail" for finding in found)
    return {f"{f.subject}: {f.probe}": f"{f.status}: {f.detail}; {f.fix}" for f in found}


def assert_found(found, expected):
    assert found.keys() == expected.keys(), found
    for name, (status, words) in expected.items():
        assert found[name].startswith(status) and words in found[name], found[name]


def test_a_sound_project_passes_for_the_calls_that_the_dry_run_counts(tmp_path, capsys):
    with simulated_project(tmp_path) as (config, server):
        assert main(["check", "--dry-run", "--json", "--config", str(config)]) == 0
        planned = json.loads(capsys.readouterr().out)["calls"]
        assert not server.ledger
        assert main(["check", "--config", str(config)]) == 0
    out = capsys.readouterr().out
    assert "Ready to run" in out and "Fix:" not in out
    assert {role: len(server.calls(f"simulated-{role}")) for role in planned} == planned
    counted = "SELECT (SELECT sum(calls) FROM spend), (SELECT count(*) FROM stored_episodes)"
    assert query(config, counted) == [(sum(planned.values()), 0)]


async def test_each_endpoint_that_cannot_be_used_is_named_with_its_fix(tmp_path):
    def respond(request):
        return refused(401, "No.") if "strong" in request["model"] else World()(request)

    tables = {"cheap": {"model": "misspelt"}, "teacher": {"api_key_env": "UNSET_KEY"}}
    with simulated_project(tmp_path, respond, **tables) as (config, server):
        found = await problems(config)
    expected = {
        "cheap: endpoint": ("fail", "check base_url and model"),
        "strong: endpoint": ("fail", "api_key_env"),
        "teacher: endpoint": ("fail", "UNSET_KEY is not set"),
    }
    assert_found(found, expected)
    assert len(server.ledger) == 2


async def test_servers_that_answer_200_but_fall_short_are_found_out(tmp_path):
    def respond(request):
        if "teacher" in request["model"]:
            return "no JSON here"
        if "decider" in request["model"]:
            return Reply("B", logprob=None)
        if is_cheap(request):  # no tool parser, feigned certainty, and a cut at 4,096 tokens
            body = completion(
                Reply("I would ask the depot about the parcel.", logprob=0.0), request
            )
            body["usage"] = {
                "prompt_tokens": min(len(str(request)) // 4, 4096),
                "completion_tokens": 9,
            }
            return Raw(200, body)
        if "max_tokens" in request:
            return Raw(200, completion(Reply("one, two, " * 40), request | {"max_tokens": None}))
        return World()(request)

    with simulated_project(tmp_path, respond) as (config, server):
        decider = f'[decider]\nbase_url = "{server.url}"\nmodel = "decider"\n'
        config.write_text(config.read_text() + decider)
        found = await problems(config)
    expected = {
        "cheap: long prompt": ("warn", "cuts prompts silently"),
        "cheap: tools": ("warn", "--enable-auto-tool-choice"),
        "cheap: logprobs": ("warn", "speculative decoding"),
        "strong: token cap": ("warn", "set max_completion_tokens"),
        "teacher: JSON mode": ("warn", "no JSON object"),
        "decider: logprobs": ("warn", "nothing will be delegated"),
    }
    assert_found(found, expected)


async def test_refused_history_and_formats_fail_and_the_fix_that_is_given_works(tmp_path):
    def respond(request):
        turns = [m for m in request["messages"] if m["role"] == "assistant"]
        if "response_format" in request:
            return refused(400, "This response_format type is unavailable")
        answer = World()(request)
        if "strong" not in request["model"]:
            return answer
        if not all("reasoning_content" in turn for turn in turns):
            return refused(400, "The reasoning_content must be passed back")
        return replace(answer, extra={"reasoning_content": "hm"})

    with simulated_project(tmp_path, respond, teacher={"response_format": "json_schema"}) as made:
        config = made[0]
        expected = {
            "strong: Cheap's history": ("fail", 'foreign_turn = { reasoning_content = " " }'),
            "teacher: JSON mode": ("fail", 'response_format = "auto"'),
        }
        assert_found(await problems(config), expected)
        fixed = config.read_text().replace("json_schema", "auto")
        fix = expected["strong: Cheap's history"][1]
        config.write_text(fixed.replace("[strong]", f"[strong]\n{fix}"))
        assert await problems(config) == {}


async def test_an_agent_that_passes_by_doing_nothing_or_does_not_replay_is_warned_of(tmp_path):
    source = "import uuid\n" + THREE_TURNS.replace('== "ok"', '!= "wrong"')
    source = source.replace('"x" * 300', "uuid.uuid4().hex")
    with scripted(tmp_path, tasks=20, source=source, teacher=None) as (config, server):
        found = await problems(config)
    expected = {
        "agent: replay": ("warn", "timestamps"),
        "agent: do nothing": ("warn", "passes 10 of the 10 tasks"),
    }
    assert_found(found, expected)
    assert max(turn_of(call.request) for call in server.ledger) == 3


async def test_a_broken_agent_task_file_and_token_cap_are_all_reported_at_once(tmp_path):
    def respond(request):
        return (
            refused(400, "Unsupported parameter: max_tokens") if "max_tokens" in request else "ok"
        )

    options = {"source": "import absent", "teacher": None, "strong": {"params": {"max_tokens": 99}}}
    with scripted(tmp_path, respond, **options) as (config, _):
        (tmp_path / "tasks.jsonl").write_text("{")
        found = await problems(config)
    expected = {
        "tasks: file": ("fail", "line 1: not JSON"),
        "strong: token cap": ("fail", "write max_completion_tokens"),
        "agent: loads": ("fail", "agent.py, line 1"),
    }
    assert_found(found, expected)


def test_a_cluster_without_dask_shows_before_the_night(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("switchpoint.stages.cluster.find_spec", lambda name: None)
    with simulated_project(tmp_path, cluster={"workers": 2}) as (config, _):
        assert main(["check", "--limit", "0", "--config", str(config)]) == 1
        assert "[cluster] needs Dask" in capsys.readouterr().out
        assert main(["collect", "--dry-run", "--config", str(config)]) == 0
        assert "[cluster] needs Dask" in capsys.readouterr().err


def test_a_cluster_is_ready_only_while_it_has_a_worker(tmp_path, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **loopback) as dask,
        simulated_project(tmp_path, cluster={"address": dask.scheduler_address}) as (config, _),
    ):
        command = ["check", "--limit", "0", "--config", str(config)]
        assert main(command) == 0
        assert f"workers at {dask.scheduler_address}: 1" in capsys.readouterr().out
        dask.scale(0)
        eventually(lambda: not dask.scheduler.workers)
        monkeypatch.setattr("switchpoint.stages.cluster.CONNECT_SECONDS", 1.0)
        assert main(command) == 1
    assert "Not ready" in (out := capsys.readouterr().out) and "cluster: workers" in out
