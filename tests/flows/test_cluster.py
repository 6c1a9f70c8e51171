"""Real Dask workers and a real S3 server, all on loopback, against a single-process run."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.seaweed import free_ports, s3_server
from support.world import simulated_project, write_project

from switchpoint.agents.simulated.project import agent_source
from switchpoint.flows.backend import NO_ANALYTICS
from switchpoint.flows.spending import spend
from switchpoint.schemas.config import Config
from switchpoint.stages.collect import collect
from switchpoint.stages.label import label
from switchpoint.stages.project import connect
from switchpoint.stages.records import records
from switchpoint.stages.session import open_session
from switchpoint.stages.shares import rolled, split_concurrency

pytest.importorskip("prefect_dask", reason="the dask extra is not installed")

TASKS, CONCURRENCY = 40, 4
ARMS = {arm: {"concurrency": CONCURRENCY} for arm in ("cheap", "strong")}

# Each process leaves its id. Where the file `fuse` exists, one of them dies in mid-episode.
AGENT = f"""{agent_source()}
import os, pathlib, signal

here, search = pathlib.Path(__file__).parent, run


class Doomed:
    def __init__(self, model):
        self.model = model

    async def chat(self, messages, **params):
        if len(messages) > 4 and (here / "fuse").exists():
            (here / "fuse").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return await self.model.chat(messages, **params)


async def run(task, model):
    (here / f"{{os.getpid()}}.pid").touch()
    return await search(task, Doomed(model) if task.id == "parcel-0024" else model)
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as address:
        yield address


@pytest.fixture(params=["s3"] if shutil.which("weed") else ["s3", "folder"])
def lake(request):
    """Where there is no S3 server, Dask is still tried on a folder."""
    return request.getfixturevalue("address")("killed") if request.param == "s3" else "lake"


async def collect_and_label(session):
    collected = await collect(session)
    await label(session)
    return collected


def stored(config):
    records(config)
    queries = (
        "FROM records ORDER BY task_id",
        "SELECT key, ending, steps, round(cost, 9), signals FROM episodes ORDER BY key",
        "SELECT key, step, action FROM steps ORDER BY ALL",
    )
    con = connect(config)
    return [con.execute(query).fetchall() for query in queries]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """What one process stores, and how many calls it makes."""

    async def run(config):
        async with open_session(config) as session:
            await collect_and_label(session)

    folder = tmp_path_factory.mktemp("alone")
    with simulated_project(folder, tasks=TASKS, source=AGENT, **ARMS) as (config, server):
        asyncio.run(run(config))
        return stored(config), len(server.ledger)


def test_a_killed_worker_changes_no_record_and_costs_only_its_calls_in_flight(
    lake, alone, tmp_path
):
    (tmp_path / "fuse").touch()
    settings = {"lake": lake, "cluster": {"workers": 2}, **ARMS}
    with simulated_project(tmp_path, tasks=TASKS, source=AGENT, **settings) as (config, server):
        result = spend(collect_and_label, config)
    expected, calls = alone
    assert not (tmp_path / "fuse").exists()
    workers = {int(path.stem) for path in tmp_path.glob("*.pid")}
    assert len(workers) >= 2
    assert os.getpid() not in workers
    assert (result.episodes, result.pending, result.halt) == (2 * TASKS, 0, None)
    assert stored(config) == expected
    assert len(expected[0]) > 10
    assert calls <= len(server.ledger) <= calls + CONCURRENCY


@contextmanager
def dask_on_two_machines(folder):
    """A scheduler, and two workers that share no journal and are not restarted."""
    (port,) = free_ports(1)
    scheduler = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", scheduler, "--no-nanny", "--nthreads", "1"]
    with ExitStack() as stack:
        for number, words in enumerate((["scheduler", "--port", str(port)], worker, worker)):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *local],
                env=os.environ | NO_ANALYTICS | {"XDG_STATE_HOME": str(folder / str(number))},
                stderr=stack.enter_context((folder / f"dask{number}.log").open("wb")),
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield scheduler


def test_a_lost_machine_is_charged_to_a_cap_that_the_workers_keep_together(
    address, alone, tmp_path, monkeypatch
):
    from switchpoint.flows.dask import coordinator

    monkeypatch.setattr(coordinator, "RETURN_SECONDS", 0.0)
    prices = Counter({"simulated-cheap": 0.001, "simulated-strong": 0.008})
    with dask_on_two_machines(tmp_path) as scheduler, simulated_project(tmp_path) as (_, server):

        def configure(cap):
            cluster, budget = {"address": scheduler, "workers": 2}, {"per_day": cap}
            settings = {"lake": address("lost"), "cluster": cluster, "budget": budget, **ARMS}
            return write_project(tmp_path, server.url, tasks=TASKS, source=AGENT, **settings)

        capped = spend(collect, configure(0.8))
        paid = sum(prices[call.model] for call in server.ledger)
        assert (capped.halt_kind, capped.spent) == ("cap", pytest.approx(paid))
        assert 0.65 < paid <= 0.8 + 1e-9

        (tmp_path / "fuse").touch()
        assert spend(collect_and_label, config := configure(100.0)).pending == 0
    assert not (tmp_path / "fuse").exists()
    assert stored(config) == alone[0]
    assert len(server.ledger) > alone[1]  # what only the lost journal held was bought again
    query = "SELECT count(*) FROM spend WHERE role = 'lost worker' AND unconfirmed > 0"
    assert connect(config).execute(query).fetchall() == [(1,)]


@given(st.lists(st.integers(1, 40), min_size=4, max_size=4), st.integers(1, 12))
def test_the_workers_limits_add_up_to_the_configs(limits, workers):
    cheap, strong, user = (
        {"base_url": "http://127.0.0.1:1", "model": "m", "concurrency": n} for n in limits[:3]
    )
    config = Config(cheap=cheap, strong=strong, side={"user": user}, max_episodes=limits[3])
    shares = [
        [*(endpoint.concurrency for endpoint in rolled(each).values()), each.max_episodes]
        for each in split_concurrency(config, workers)
    ]
    assert len(shares) == min(workers, *limits)
    assert min(map(min, shares)) >= 1
    assert list(map(sum, zip(*shares, strict=True))) == limits
