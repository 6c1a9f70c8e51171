"""One whole `switchpoint run` as cron would start it, looked at from every side."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from support.running import environment, finished
from support.world import simulated_project

from switchpoint.agents.simulated.replies import Raw
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.agents.simulated.world import World
from switchpoint.stages.project import connect

KEY, STRAY_KEY = "sk-planted-7f3a9c1e5b2d4086", "sk-stray-0123456789abcdef"
KEYS = {"STRONG_KEY": KEY, "OPENAI_API_KEY": STRAY_KEY}


def echoing_strong(request):
    """Refuses one task with an error that quotes the key, as some gateways do."""
    if "P0003" in str(request["messages"]):
        return Raw(400, {"error": {"message": f"Bad request with Bearer {KEY}"}})
    return World()(request)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder, trace = tmp_path_factory.mktemp("night"), tmp_path_factory.mktemp("trace") / "log"
    tracer = ["strace", "-fqq", "--seccomp-bpf", "-e", "connect,sendto", "-s0", "-o", str(trace)]
    with simulated_server(echoing_strong) as strong:
        table = {"base_url": strong.url, "api_key_env": "STRONG_KEY"}
        with simulated_project(folder, tasks=12, strong=table) as (config, others):
            shell = connect(config)  # an audit shell, left open
            before = tracer if shutil.which("strace") else ()
            status, out, err = finished(config, "run", "--json", before=before, **KEYS)
            yield SimpleNamespace(**locals())


def prefect_rows(folder, query):
    (database,) = folder.glob(".switchpoint/*/prefect.db")
    with closing(sqlite3.connect(database)) as con:
        return con.execute(query).fetchall()


def test_every_stage_runs_beside_an_open_reader_and_the_output_is_clean(night):
    assert night.status == 0, night.err
    stages = {row["stage"]: row["status"] for row in json.loads(night.out)["stages"]}
    assert stages == dict.fromkeys(
        ["collect", "label", "records", "fit", "evaluate", "report"], "done"
    )
    assert all(
        line.startswith("warning: ") for line in night.err.splitlines() if "spent" not in line
    )
    assert (night.folder / "lake/model.json").exists()
    assert night.shell.execute("SELECT count(*) FROM pairs").fetchall() == [(0,)]


def test_prefect_has_a_task_for_each_stage_and_shard_and_none_for_a_call(night):
    assert prefect_rows(night.folder, "SELECT state_type FROM flow_run") == [("COMPLETED",)]
    tasks = dict(prefect_rows(night.folder, "SELECT name, state_type FROM task_run"))
    assert {"collect", "collect shard 1", "label", "fit", "report"} <= tasks.keys()
    assert set(tasks.values()) == {"COMPLETED"}
    assert sum(name.startswith("collect shard") for name in tasks) == 1


def test_the_artifacts_show_stages_pairs_and_spend(night):
    rows = prefect_rows(night.folder, "SELECT key, data FROM artifact WHERE type = 'table'")
    tables = {key: json.loads(json.loads(data)) for key, data in rows}
    calls = len(night.others.ledger) + sum(call.status == 200 for call in night.strong.ledger)
    assert len(tables["switchpoint-stages"]) == 6
    assert sum(row["pairs"] for row in tables["switchpoint-ab-table"]) == 11
    assert sum(row["calls"] for row in tables["switchpoint-spend"]) == calls


def test_a_key_reaches_its_endpoint_and_no_other_place(night):
    assert {call.authorization for call in night.strong.ledger} == {f"Bearer {KEY}"}
    assert {call.authorization for call in night.others.ledger} == {None}
    assert "Bearer [key]" in night.out  # so the echo did pass through
    texts = {"output": night.out + night.err}
    for file in filter(lambda path: path.is_file(), night.folder.rglob("*")):
        unpacked = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else ""
        texts[file] = f"{file.read_bytes()!r}{unpacked}"
    assert [place for place, text in texts.items() if KEY in text or STRAY_KEY in text] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_run_connects_to_loopback_only(night):
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', night.trace.read_text())
    assert set(found) == {"127.0.0.1"}


def test_the_policy_loads_with_no_key_and_no_call(night):
    program = "import switchpoint; switchpoint.Router.load('lake/policy.json')"
    calls = len(night.others.ledger), len(night.strong.ledger)
    keyless = {name: value for name, value in environment().items() if name not in KEYS}
    subprocess.run([sys.executable, "-c", program], cwd=night.folder, env=keyless, check=True)
    assert (len(night.others.ledger), len(night.strong.ledger)) == calls


def test_with_prefects_database_destroyed_a_second_run_buys_nothing(night, tmp_path):
    copy = shutil.copytree(night.folder, tmp_path / "copy")
    for database in copy.glob(".switchpoint/*/prefect.db"):
        database.write_text("no database")
    tasks = (copy / "tasks.jsonl").read_text().splitlines(keepends=True)
    (copy / "tasks.jsonl").write_text("".join(task for task in tasks if "P0003" not in task))
    bought = len(night.others.ledger), sum(call.status == 200 for call in night.strong.ledger)
    program = "import switchpoint; print(sum(switchpoint.collect().ab.values()))"  # always a flow
    command, env = [sys.executable, "-c", program], environment(**KEYS)
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "11\n", "")
    assert (len(night.others.ledger), sum(c.status == 200 for c in night.strong.ledger)) == bought
