"""`status`, the notices and the dry run."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta

import pytest
from scipy.stats import binomtest
from support.collecting import THREE_TURNS, collected, is_cheap, query, scripted, task_of
from support.world import simulated_project, write_project
from support.written_lake import WrittenLake

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.cli import main
from switchpoint.rollouts.job import Job
from switchpoint.schemas.clock import now
from switchpoint.schemas.tables.core import RUNS
from switchpoint.schemas.task import Task
from switchpoint.stages.label import label
from switchpoint.stages.projection import project_collect
from switchpoint.stages.session import open_session
from switchpoint.stages.status import status
from switchpoint.storage.database import fetch

pytestmark = pytest.mark.usefixtures("quick_retries")


async def night(config):
    from switchpoint.stages.collect import collect

    async with open_session(config, "run") as session:
        await collect(session)
        if session.config.teacher:
            await label(session)


def test_planned_pairs_are_done_pending_or_excluded_and_an_outage_is_no_label(
    tmp_path, capsys, monkeypatch
):
    def respond(request):
        if task_of(request) == "t1" and is_cheap(request):
            return Raw(503, "down \x1b[2J")
        if task_of(request) == "t2" and not is_cheap(request):
            return Raw(400, {"error": {"code": "content_filter"}})
        return "ok"

    with scripted(tmp_path, respond, tasks=5, cheap={"retries": 0}) as (config, server):
        fresh = status(config)
        assert (fresh.planned, fresh.pending, fresh.last_run) == (5, 5, None)
        assert not (tmp_path / "lake").exists()
        asyncio.run(night(config))
    with (tmp_path / "tasks.jsonl").open("a") as file:
        file.write('{"id": "new", "prompt": "new"}\n')
    monkeypatch.setattr("switchpoint.stages.status.now", lambda: now() + timedelta(hours=30))
    found = status(config)
    assert (found.planned, found.done, found.pending, found.excluded) == (6, 3, 2, 1)
    assert {(group.arm, group.reason, group.retried) for group in found.no_outcome} == {
        ("cheap", "server", True),
        ("strong", "content_filter", False),
    }
    assert found.ab["01"] == 0 and not server.calls("simulated-teacher")
    spend = {role.role: (role.calls, role.cost, role.last_day) for role in found.spend}
    assert spend == {
        "cheap": (12, pytest.approx(0.012), 0),
        "strong": (12, pytest.approx(0.096), 0),
    }
    assert main(["status", "--config", str(config)]) == 0
    out = capsys.readouterr().out
    assert "30 h ago" in out and "Next: `switchpoint run`" in out and "\x1b[2J" not in out
    assert len(out.splitlines()) <= 24


async def test_status_tells_of_an_edit_or_a_bad_file_before_the_night_does(tmp_path):
    with scripted(tmp_path, tasks=2, teacher=None) as (config, _):
        await night(config)
    (tmp_path / "agent.py").write_text(THREE_TURNS + "# edited")
    assert "stale: the agent changed" in status(config).notices[0]
    (tmp_path / "tasks.jsonl").write_text("{")
    found = status(config)
    assert found.done == 2 and "would stop" in found.notices[0] and "line 1" in found.notices[0]


def test_status_needs_no_key_and_none_of_the_slow_libraries(tmp_path):
    program = """
import sys
from switchpoint.cli import main
main(["status", "--json"])
assert not {"prefect", "polars", "scipy", "openai"} & sys.modules.keys()
"""
    with scripted(tmp_path, strong={"api_key_env": "UNSET_KEY"}):
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["pending"] == 1


async def test_a_changed_served_model_and_spoiled_replies_are_noticed(tmp_path):
    def served(name, build, reply):
        def respond(request):
            news = {"system_fingerprint": build} if is_cheap(request) else {"model": name}
            return Raw(200, completion(reply, request) | news)

        return respond

    with scripted(tmp_path, served("large-1", "a", Reply("ok")), teacher=None) as (config, server):
        await night(config)
        assert status(config).notices == []
        server.respond = served(
            "large-2", "b", Reply("so " * 20, logprob=0, finish_reason="length")
        )
        (tmp_path / "tasks.jsonl").write_text('{"id": "x", "prompt": "x"}')
        await night(config)
    notices = "\n".join(status(config).notices)
    assert "[strong] changed its served model from 'large-1' to 'large-2'" in notices
    assert "[cheap] answers with a new fingerprint, 'b'" in notices
    assert "[strong] hit the token limit in 3 of 3 replies" in notices
    assert "[cheap] gave unusable logprobs in 3 of 3 replies" in notices


async def test_a_drift_sample_is_tested_against_first_episodes_and_changes_no_pair(
    tmp_path, monkeypatch
):
    with scripted(tmp_path, tasks=20, drift_sample=12, teacher=None) as (config, server):
        await night(config)
        assert status(config).drift == []
        server.respond = lambda request: "wrong" if is_cheap(request) else "ok"
        monkeypatch.setattr("switchpoint.stages.collect.now", lambda: now() + timedelta(days=1))
        await night(config)
    found = status(config)
    cheap, strong = found.drift
    assert (cheap.tasks, cheap.solved_before, cheap.solved_now) == (12, 12, 0)
    assert cheap.p_value == pytest.approx(binomtest(0, 12).pvalue) and strong.p_value == 1
    assert [notice[:14] for notice in found.notices] == ["drift: [cheap]"]
    assert found.ab["11"] == found.planned == 20


async def test_a_dry_run_gives_a_ceiling_and_then_projects_from_what_was_collected(tmp_path):
    priced = {"strong": {"price": {"input": 3.0, "output": 15.0}}}
    with simulated_project(tmp_path, tasks=80, **priced) as (config, server):
        blind = project_collect(config)
        assert (blind.calls, blind.cost, blind.hours) == (2 * 80 * 16, None, None)
        assert blind.arms[0].cost == pytest.approx(80 * 16 * 0.001)
        assert not server.ledger and not (tmp_path / "lake").exists()
        await collected(config, limit=40)
        plan, calls = project_collect(config), len(server.ledger)
        spent = (await collected(config)).spent
    assert plan.pairs == 40 and plan.hours > 0
    assert plan.calls == calls  # as many pairs again
    assert plan.cost == pytest.approx(1000 - plan.cap_left)
    assert plan.cost == pytest.approx(spent, rel=0.25)
    assert query(config, "SELECT count(*) FROM pairs") == [(80,)]


def test_a_dry_run_tells_of_forks_to_come_and_of_what_would_stop_the_run(tmp_path, capsys):
    async def fork_each(config):
        async with open_session(config) as session:
            tasks = map(Task.from_row, fetch(session.project.connect(), "FROM tasks"))
            await session.play(Job(task, "fork", kept=1, style="raw") for task in tasks)
            return session.purse.spent

    with simulated_project(tmp_path, tasks=8, teacher=None) as (config, server):
        asyncio.run(collected(config))
        forks = asyncio.run(fork_each(config))
    write_project(tmp_path, server.url, tasks=24, teacher=None, strong={"api_key_env": "UNSET_KEY"})
    assert any("Add a [teacher]" in step for step in status(config).next_steps)
    assert main(["run", "--dry-run", "--config", str(config)]) == 0
    out, err = capsys.readouterr()
    assert f"comes on top: about {2 * forks:.4g}," in out and "UNSET_KEY is not set" in err
    write_project(tmp_path, server.url, agent="agent.py:rnu")
    assert main(["collect", "--dry-run", "--config", str(config)]) == 0
    assert "has no function rnu" in capsys.readouterr().err


def test_a_stage_run_by_hand_does_not_hide_failing_nights(tmp_path):
    lake = WrittenLake(tmp_path)
    for days, command, ending in ((3, "run", "done"), (2, "run", "failed"), (1, "collect", "done")):
        began = now() - timedelta(days=days)
        row = {"run_id": str(days), "command": command, "status": ending, "started_at": began}
        lake.lake.append(RUNS, [row])
    found = status(lake.path)
    assert (found.last_good_run.run_id, found.last_run.run_id) == ("3", "1")
