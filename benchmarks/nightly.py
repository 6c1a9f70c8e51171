"""Nights on a real Prefect server, with simulated models. Each trial prints its figures.

python benchmarks/nightly.py [schedule] [large] [trace] [start]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import httpx
from support.collecting import query
from support.running import all_gone, environment, finished, repeated_requests, started
from support.world import simulated_project, write_project

PLAIN_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"
OUR_FLOW = f"""
from pathlib import Path
from switchpoint.flows.backend import prefect_api
with prefect_api(Path.cwd()):
    {PLAIN_FLOW}
"""


def schedule(folder):
    """Cron fires twice, with ten tasks added in between; then Prefect's database is deleted."""
    with simulated_project(folder, tasks=20) as (config, server):
        with started(config, "schedule", "--cron", "* * * * *", "--port", "0") as serving:
            page = next(line for line in serving.stdout if line.startswith("In Prefect"))
            login = (folder / ".switchpoint/password").read_text().strip()
            api = "http://{}@{}/api".format(login, re.search(r"http://([\d.:]+)", page)[1])
            _completed(api, 1)
            first = len(server.ledger)
            write_project(folder, server.url, tasks=30)
            runs = _completed(api, 2)
            while query(config, "SELECT count(*) FROM pairs") != [(30,)]:  # it had read the file
                runs = _completed(api, len(runs) + 1)
            runs = _completed(api, len(query(config, "FROM runs WHERE status = 'done'")))
            children = serving.children(recursive=True)
            serving.terminate()
            serving.wait()
        bought = query(
            config,
            """SELECT count(DISTINCT e.task_id) FROM runs LEFT JOIN episodes e
            ON e.run_id = runs.run_id AND arm IN ('cheap', 'strong')
            WHERE status = 'done' GROUP BY runs.run_id ORDER BY runs.run_id""",
        )
        calls = len(server.ledger)
        for file in folder.glob(".switchpoint/*/prefect.db*"):
            file.unlink()
        status, _, _ = finished(config, "run")
        twice = """SELECT count(*) - count(DISTINCT (key, request_hash, role)) FROM calls"""
        return {
            "fired_by_cron": [run["expected_start_time"] for run in runs if run["auto_scheduled"]],
            "tasks_collected_by_each_run": [tasks for (tasks,) in bought],
            "calls": {"first_run": first, "later": calls - first},
            "calls_bought_twice": query(config, twice)[0][0],
            "calls_not_in_the_lake": calls - query(config, "SELECT count(*) FROM calls")[0][0],
            "children_left": not all_gone(children),
            "after_deleting_the_database": {"exit": status, "calls": len(server.ledger) - calls},
        }


def _completed(api, count):
    wanted = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}}
    while True:
        runs = httpx.post(
            f"{api}/flow_runs/filter", json=wanted, timeout=60, trust_env=False
        ).json()
        if any(run["state_type"] != "COMPLETED" for run in runs):
            raise SystemExit(f"a scheduled run failed: {runs}")
        if len(runs) >= count:
            return sorted(runs, key=lambda run: run["expected_start_time"])
        time.sleep(0.5)


def large(folder):
    """2,000 tasks through Prefect: what it prints beside progress lines."""
    with simulated_project(folder, tasks=2000) as (config, server):
        with started(config, "collect", "--json") as process:
            out, err = process.communicate()
        return {
            "exit": process.returncode,
            "pairs": sum(json.loads(out)["ab"].values()),
            "calls": len(server.ledger),
            "calls_bought_twice": repeated_requests(server),
            "other_output": [line for line in err.splitlines() if not line.startswith("collect: ")],
        }


def trace(folder):
    """Every address that the demo, or any process of it, connects or sends to. It needs strace."""
    log = folder / "trace"
    tracer = ["strace", "-fqq", "--seccomp-bpf", "-e", "connect,sendto,sendmsg,sendmmsg", "-s0"]
    with started(folder / "none", "demo", before=[*tracer, "-o", str(log)]) as process:
        process.communicate()
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', log.read_text())
    return {"exit": process.returncode, "addresses": {a: found.count(a) for a in set(found)}}


def start(folder):
    """Seconds to run an empty flow, on Prefect's temporary server and on ours, twice each."""
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    theirs = {
        "PREFECT_HOME": str(folder / "home"),
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    }
    seconds = {}
    for turn in ("first", "again"):
        for name, program, env in (("prefect", PLAIN_FLOW, theirs), ("ours", OUR_FLOW, {})):
            began = time.perf_counter()
            command, env = [sys.executable, "-c", program], environment(**quiet, **env)
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
            seconds[f"{name}_{turn}"] = round(time.perf_counter() - began, 1)
    return seconds


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (schedule, large, trace, start)}
    for name in sys.argv[1:] or trials:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps({name: trials[name](Path(scratch))}, indent=2), flush=True)
