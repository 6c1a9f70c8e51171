"""Flows in this process, reporting to a real server."""

import asyncio
import json
import os
import socket
from datetime import UTC, datetime, timedelta

import pytest
from support.collecting import collected, is_cheap, query, scripted
from support.running import Gate, eventually, finished
from support.world import simulated_project, write_project

import switchpoint
from switchpoint.agents.simulated.replies import Raw
from switchpoint.agents.simulated.world import TEACHER, World
from switchpoint.cli import main
from switchpoint.flows import stopping
from switchpoint.flows.spending import spend
from switchpoint.schemas.errors import Halt, UserError
from switchpoint.stages.collect import collect

KEY = "sk-planted-7f3a9c1e5b2d4086"


def statuses(ran):
    return {row.stage: row.status for row in ran.stages}


async def test_a_notebook_with_a_running_loop_can_collect_with_a_task_a_shard(tmp_path, prefect):
    async def sharded(session):
        session.shard_size = 2
        return await collect(session)

    with scripted(tmp_path, tasks=5) as (config, _):
        assert spend(sharded, config).ab["11"] == 5
    (run,) = prefect.runs_of(config)
    tasks = eventually(lambda: len(found := prefect.under(run, "task_runs")) >= 3 and found)
    assert sorted(task["name"] for task in tasks) == [f"collect shard {n}" for n in (1, 2, 3)]


def test_a_night_with_no_work_and_no_rescued_pair_exits_0(tmp_path, prefect, capsys):
    with scripted(tmp_path, tasks=2) as (config, server):
        asyncio.run(collected(config))
        calls = len(server.ledger)
        assert main(["run", "--config", str(config)]) == 0
        out = capsys.readouterr().out
        assert "Strong only" in out and "This run spent 0." in out
        assert len(server.ledger) == calls and not server.calls(TEACHER)
    con = switchpoint.connect(config)
    for (view,) in con.execute(
        "SELECT view_name FROM duckdb_views() WHERE NOT internal"
    ).fetchall():
        con.execute(f"FROM {view}").fetchall()


def test_the_backlog_is_labelled_before_collection_takes_the_cap(tmp_path, prefect, short_nights):
    with simulated_project(tmp_path, tasks=20) as (config, server):
        spent = asyncio.run(collected(config)).spent
        [(backlog,)] = query(
            config, "SELECT count(*) FROM pairs WHERE ab = '01' AND split = 'train'"
        )
        write_project(tmp_path, server.url, tasks=60, budget={"per_day": spent + 0.3})
        ran = switchpoint.run(config)
    assert ran.results["label backlog"].labelled == backlog > 0
    assert (ran.halt_kind, statuses(ran)["collect"]) == ("cap", "stopped")
    assert ran.spent <= 0.3 + 1e-9
    assert prefect.runs_of(config)[0]["state_type"] == "COMPLETED"


def test_a_pilot_that_stops_at_its_limit_is_no_failure(tmp_path, prefect):
    with simulated_project(tmp_path, tasks=20) as (config, _):
        asyncio.run(collected(config))
        ran = switchpoint.run(config, limit=1)
    assert ran.results["label backlog"].labelled + ran.results["label"].labelled == 1
    assert (statuses(ran)["evaluate"], ran.halt) == ("stopped", None)
    assert prefect.runs_of(config)[0]["state_type"] == "COMPLETED"


def test_a_wrong_key_stops_collection_in_one_line_and_later_stages_still_run(
    tmp_path, prefect, capsys
):
    def strong_refuses(request):
        refused = Raw(401, {"error": {"message": "Incorrect API key provided"}})
        return refused if "strong" in request["model"] else World()(request)

    with simulated_project(tmp_path, tasks=8) as (config, server):
        asyncio.run(collected(config))
        write_project(tmp_path, server.url, tasks=200)
        server.respond, before = strong_refuses, len(server.ledger)
        assert main(["run", "--json", "--config", str(config)]) == 1
    out, err = capsys.readouterr()
    (line,) = (line for line in err.splitlines() if line.startswith("error:"))
    assert f"[strong] simulated-strong at {server.url}" in line and "api_key_env" in line
    stages = {row["stage"]: row["status"] for row in json.loads(out)["stages"]}
    assert (stages["collect"], stages["fit"], stages["report"]) == ("stopped", "done", "done")
    assert sum(call.status == 401 for call in server.ledger) <= 2  # collect's, and evaluate's
    assert sum(is_cheap(call.request) for call in server.ledger[before:]) <= 16
    assert query(config, "SELECT count(*) FROM pairs") == [(8,)]
    assert prefect.runs_of(config)[0]["state_type"] == "FAILED"


def test_until_stops_the_buying_and_is_no_failure(tmp_path, prefect, monkeypatch):
    class Clock:  # the hour passes with the tenth call
        time = staticmethod(lambda: datetime.now().timestamp() + 3600 * (len(server.ledger) >= 10))

    async def slow(request):
        await asyncio.sleep(0.2 * (len(server.ledger) >= 10))
        return "ok"

    monkeypatch.setattr(stopping, "time", Clock)
    with scripted(tmp_path, slow, tasks=200) as (config, server):
        result = switchpoint.collect(config, until=datetime.now(UTC) + timedelta(hours=1))
    assert result.halt_kind == "until" and result.pending > 100
    assert query(config, "SELECT count(*) FROM calls") == [(len(server.ledger),)]


def test_a_cancel_in_prefect_stops_a_run_that_prefect_did_not_start(tmp_path, prefect, monkeypatch):
    monkeypatch.setattr("switchpoint.flows.supervision.CANCEL_POLL_SECONDS", 0.05)
    gate = Gate(free=10)

    async def cancelled_midway(session):
        collecting = asyncio.create_task(collect(session))
        await asyncio.to_thread(eventually, lambda: gate.held)
        prefect.cancel(prefect.runs_of(config)[0])
        await session.brake.pulled.wait()
        gate.open()
        return await collecting

    with simulated_project(tmp_path, gate, tasks=40) as (config, server):
        result = spend(cancelled_midway, config)
    assert result.halt.startswith("cancelled in Prefect") and result.pending
    assert query(config, "SELECT count(*) FROM calls") == [(len(server.ledger),)]
    assert prefect.runs_of(config)[0]["state_type"] == "CANCELLED"


def test_a_crash_reaches_the_caller_and_prefect_gets_its_traceback_without_the_key(
    tmp_path, prefect, monkeypatch
):
    async def crashing(session):
        raise RuntimeError(f"broke while holding {os.environ['STRONG_KEY']}")

    monkeypatch.setenv("STRONG_KEY", KEY)
    with (
        scripted(tmp_path, strong={"api_key_env": "STRONG_KEY"}) as (config, _),
        pytest.raises(RuntimeError, match="broke while holding") as raised,
    ):
        spend(crashing, config)
    (run,) = prefect.runs_of(config)

    def logs():
        found = str(prefect.post("/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}}))
        return "Traceback" in found and found

    assert "holding [key]" in eventually(logs)
    assert KEY not in logs() + str(run) + str(raised.value)


def test_the_python_entry_points_raise_on_a_stop_that_nobody_asked_for(tmp_path, prefect):
    with scripted(tmp_path, lambda request: Raw(402, "pay up")) as (config, _):
        with pytest.raises(Halt, match="top up the account"):
            switchpoint.collect(config)
        (tmp_path / "tasks.jsonl").write_text('{"id": 1}\n')
        with pytest.raises(UserError, match="line 1: no 'prompt'"):
            switchpoint.run(config)


def test_a_prefect_server_that_does_not_answer_is_named(tmp_path):
    with socket.socket() as closed, scripted(tmp_path) as (config, server):
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        status, _, err = finished(config, "collect", PREFECT_API_URL=url)
    assert status == 2 and url in err and len(err.splitlines()) == 1
    assert not server.ledger


def test_a_log_gets_each_stage_as_it_ends(tmp_path, prefect, capsys, monkeypatch):
    logged = []
    monkeypatch.setattr(
        "switchpoint.flows.pipeline._later_stages",
        lambda: logged.append(capsys.readouterr().out) or {},
    )
    with scripted(tmp_path) as (config, _):
        assert main(["run", "--config", str(config)]) == 0
    assert "== collect\nRan 2 episodes" in logged[0] and "== label" in logged[0]
    assert capsys.readouterr().out.startswith("\n== summary")


def test_a_prefect_server_that_wants_a_password_says_where_it_goes(tmp_path, prefect):
    from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

    with (
        scripted(tmp_path) as (config, server),
        temporary_settings({PREFECT_API_AUTH_STRING: "admin:wrong"}),
        pytest.raises(UserError, match=r"refuses the login\. Set PREFECT_API_AUTH_STRING"),
    ):
        switchpoint.collect(config)
    assert not server.ledger
