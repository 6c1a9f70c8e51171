"""Every way of stopping leaves a lake that resumes, and no child process."""

import asyncio
import os
import signal
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from support.collecting import collected, query
from support.running import (
    PATIENCE,
    Gate,
    all_gone,
    eventually,
    finished,
    repeated_requests,
    started,
)
from support.world import simulated_project

from switchpoint.flows.stopping import Stopper, deadline
from switchpoint.schemas.errors import UserError
from switchpoint.stages.status import status

NARROW = {"cheap": {"concurrency": 2}, "strong": {"concurrency": 2}}
LIMITED = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
os.execv(sys.argv[1], sys.argv[1:])
"""


def assert_resumes(config, server):
    assert asyncio.run(collected(config)).pending == 0
    assert query(config, "SELECT count(*) FROM pairs") == [(8,)]
    assert repeated_requests(server) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_lets_the_calls_in_flight_land(tmp_path, prefect, number):
    gate = Gate(free=20)
    with simulated_project(tmp_path, gate, tasks=8, **NARROW) as (config, server):
        with started(config, "collect", **prefect.env) as process:
            eventually(lambda: gate.held)
            os.killpg(process.pid, number)  # as a terminal does
            assert "stopping" in process.stderr.readline()
            gate.open()
            _, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == 130 and "Traceback" not in err
        assert len(server.ledger) == 20 + gate.held
        assert query(config, "SELECT count(*) FROM calls") == [(len(server.ledger),)]
        assert [run["state_type"] for run in prefect.runs_of(config)] == ["CANCELLED"]
        assert not (tmp_path / ".switchpoint").exists()  # the user's server was used
        assert_resumes(config, server)


def test_kill_9_leaves_no_server_and_an_overlapping_run_buys_nothing(tmp_path, prefect):
    """Its Prefect folder is one that another server holds, so its own must keep out of it."""
    gate = Gate(free=40)
    with simulated_project(tmp_path, gate, tasks=8, **NARROW) as (config, server):
        with started(config, "collect", PREFECT_HOME=str(prefect.home)) as process:
            eventually(lambda: gate.held)
            assert prefect.runs_of(config) == []
            assert status(config).last_run.status == "running"
            code, _, err = finished(config, "run")
            assert code == 2 and "another run is using" in err
            assert len(server.ledger) == 40 + gate.held <= 44
            children = process.children(recursive=True)
            process.kill()
            assert children and eventually(lambda: all_gone(children) and not server.in_flight)
        found = status(config)
        assert found.last_run.status == "killed" and found.last_good_run is None
        assert sum(role.calls for role in found.spend) == 40
        assert sum(role.unconfirmed for role in found.spend) > 0
        gate.open()
        assert_resumes(config, server)


@pytest.mark.parametrize(
    ("until", "start", "expected"),
    [
        ("07:00", "2027-01-10T01:00+01:00", "2027-01-10T07:00+01:00"),
        ("7:00", "2027-01-10T23:00+01:00", "2027-01-11T07:00+01:00"),
        ("07:00", "2027-03-27T23:00+01:00", "2027-03-28T07:00+02:00"),  # the clocks go forward
        ("2027-01-12T07:00", "2027-01-10T01:00+01:00", "2027-01-12T07:00+01:00"),
    ],
)
def test_until_is_the_next_such_time_in_the_zone(until, start, expected):
    found = deadline(until, datetime.fromisoformat(start), ZoneInfo("Europe/Berlin"))
    assert found == datetime.fromisoformat(expected)


@pytest.mark.parametrize("until", ["25:00", "soon", "7", "20270110"])
def test_another_until_is_refused(until):
    with pytest.raises(UserError, match="is not a time such as 07:00"):
        deadline(until, datetime.now(UTC))


async def test_only_a_deliberate_second_signal_drops_the_calls_in_flight(monkeypatch):
    stopper, stops = Stopper(), []
    relay = asyncio.create_task(stopper.relay(stops.append))
    monkeypatch.setattr("switchpoint.flows.stopping._ECHO_SECONDS", 1e6)
    stopper.request("cancelled in Prefect")
    stopper.interrupt("SIGTERM")  # the runner's, for the same cancel
    stopper.interrupt("SIGTERM")  # an echo
    await asyncio.sleep(0.2)
    assert len(stops) == 1
    monkeypatch.setattr("switchpoint.flows.stopping._ECHO_SECONDS", 0)
    stopper.interrupt("Ctrl-C")
    await asyncio.sleep(0.2)
    relay.cancel()
    assert len(stops) == 2


def test_a_disk_that_fills_stops_the_run_in_one_line_and_the_lake_resumes(tmp_path, prefect):
    """No file may pass 60 kB, which the journal soon does."""
    limited = [sys.executable, "-c", LIMITED]
    with simulated_project(tmp_path, tasks=8, **NARROW) as (config, server):
        code, _, err = finished(config, "collect", before=limited, **prefect.env)
        assert code == 1 and len(err.splitlines()) == 1 and "free some space" in err
        assert asyncio.run(collected(config)).pending == 0
        assert query(config, "SELECT count(*) FROM pairs") == [(8,)]
        assert repeated_requests(server) <= 4  # the replies in flight had nowhere to go
