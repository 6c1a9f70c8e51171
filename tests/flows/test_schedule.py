"""The deployment, on a real Prefect server. Its cron firing twice is in benchmarks/nightly.py."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from support.collecting import collected, query
from support.running import PATIENCE, Gate, all_gone, eventually, repeated_requests, started
from support.world import simulated_project

from switchpoint.cli import main

YEARLY = ("--cron", "30 3 29 2 *", "--timezone", "Asia/Tokyo")  # so that it never fires in a test
NARROW = {"cheap": {"concurrency": 2}, "strong": {"concurrency": 2}}


def announcement(process):
    lines = []
    while (line := process.stdout.readline()) not in ("}\n", ""):
        lines.append(line)
    assert lines, process.stderr.read()
    return json.loads("".join(lines) + "}")


def test_a_served_run_can_be_cancelled_and_the_schedule_outlasts_a_restart(tmp_path, prefect):
    gate, env = Gate(free=20), prefect.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with simulated_project(tmp_path, gate, tasks=8, **NARROW) as (config, server):
        with started(config, "schedule", "--json", *YEARLY, **env) as serving:
            deployment = f"/deployments/{announcement(serving)['deployment_id']}"
            run = prefect.post(f"{deployment}/create_flow_run", state={"type": "SCHEDULED"})
            eventually(lambda: gate.held)
            children = serving.children(recursive=True)
            prefect.cancel(run)
            assert any("stopping" in line for line in serving.stderr)
            gate.open()
            assert children and eventually(lambda: all_gone(children))
            serving.terminate()
            serving.communicate(timeout=PATIENCE)
        assert serving.returncode == 0
        assert prefect.http.get(f"/flow_runs/{run['id']}").json()["state_type"] == "CANCELLED"
        assert query(config, "SELECT count(*) FROM calls") == [(20 + gate.held,)]
        assert len(server.ledger) == 20 + gate.held
        stopped = prefect.http.get(deployment).json()
        with started(config, "schedule", "--json", *YEARLY, **env) as serving:
            announcement(serving)
        restarted = prefect.http.get(deployment).json()
        for seen in (stopped, restarted):
            (schedule,) = seen["schedules"]
            assert schedule["active"] and not seen["paused"]
            assert schedule["schedule"]["timezone"] == "Asia/Tokyo"
            assert schedule["id"] == stopped["schedules"][0]["id"]
        assert asyncio.run(collected(config)).pending == 0
        assert repeated_requests(server) == 0


def test_our_own_server_takes_orders_only_with_its_password(prefect):
    for login in (None, ("admin", "guess")):
        assert prefect.http.post("/deployments/filter", json={}, auth=login).status_code == 401
    assert prefect.http.post("/deployments/filter", json={}).status_code == 200
    assert (prefect.state / "password").stat().st_mode & 0o077 == 0


def due(prefect, config, hours_ago, **parameters):
    """Run the deployed flow for a run that was due some time ago, as a runner would."""
    from prefect.client.orchestration import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from switchpoint.flows.deployment import nightly

    parameters["config"] = str(config)
    state = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours_ago))
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(nightly, parameters=parameters, state=state)
    return asyncio.run(run_flow(nightly, run, parameters, return_type="state"))


def test_three_late_runs_spend_one_nights_budget(tmp_path, prefect, short_nights):
    with simulated_project(tmp_path, tasks=40, budget={"per_day": 0.25}) as (config, server):
        states = [due(prefect, config, hours) for hours in (72, 48, 24)]
    prices = {"simulated-cheap": 0.001, "simulated-strong": 0.008, "simulated-teacher": 0.02}
    assert 0.15 < sum(prices[call.model] for call in server.ledger) <= 0.25 + 1e-9
    assert all(state.is_completed() and "cap" in state.message for state in states)


def test_a_run_that_missed_its_until_does_not_run_by_day(tmp_path, prefect):
    until = f"{datetime.now(UTC) - timedelta(hours=2):%H:%M}"
    with simulated_project(tmp_path) as (config, server):
        assert due(prefect, config, 8, until=until).name == "Skipped"
    assert not server.ledger


def test_a_work_pool_gets_the_deployment_and_the_command_ends(tmp_path, prefect, capsys):
    prefect.post("/work_pools/", name=tmp_path.name, type="prefect-agent")
    with simulated_project(tmp_path) as (config, _):
        words = ["schedule", "--config", str(config), *YEARLY, "--until", "07:00", "--work-pool"]
        assert main([*words, "absent"]) == 2
        assert "does the work pool 'absent' exist" in capsys.readouterr().err
        assert main([*words, tmp_path.name]) == 0
        assert main([*words, "absent"]) == 2  # Prefect refuses an update in another way
    out, err = capsys.readouterr()
    assert "does the work pool 'absent' exist" in err
    assert "-02-29 03:30 JST" in out and "Must stay alive: your Prefect server, and a worker" in out
    (made,) = prefect.post("/deployments/filter", work_pools={"name": {"any_": [tmp_path.name]}})
    assert made["parameters"]["until"] == "07:00"
    assert made["job_variables"]["env"]["DO_NOT_TRACK"] == "1"


@pytest.mark.parametrize(
    ("words", "options", "cause"),
    [
        (["--cron", "every night"], {}, "--cron 'every night'"),
        (["--cron", "0 0 1 * * *"], {}, "give five fields"),
        (["--timezone", "Mars/Olympus"], {}, "is not a zone"),
        (["--until", "2027-01-01T07:00"], {}, "takes a time of day"),
        ([], {"budget": None}, "set a cap"),
        ([], {"strong": {"api_key_env": "UNSET_KEY"}}, "UNSET_KEY is not set"),
    ],
)
def test_what_would_fail_at_night_is_refused_now(tmp_path, capsys, words, options, cause):
    with simulated_project(tmp_path, **options) as (config, _):
        assert main(["schedule", "--dry-run", "--config", str(config), *words]) == 2
    assert cause in capsys.readouterr().err
