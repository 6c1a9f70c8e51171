"""Run the `alfworld` agent on real games, with scripted players behind a loopback endpoint.

python benchmarks/alfworld_runs.py expert FOLDER OUT      # the expert's plan, unseen games
python benchmarks/alfworld_runs.py collect FOLDER OUT     # a weak and a strong player
python benchmarks/alfworld_runs.py run FOLDER OUT         # and every stage after that
"""

import argparse
import asyncio
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from alfworld_players import Players, expert_plan

from switchpoint.agents.alfworld.tasks import read_tasks
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.rollouts.job import Job
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session
from switchpoint.storage.task_file import read_tasks as read_task_file

CONFIG = """\
agent = "alfworld"
tasks = "tasks.jsonl"
max_steps = {steps}
max_episodes = 2
agent_options.workers = 2
budget.per_day = 1e9
deployment.styles = ["raw"]
fit.diagnostics = ["repeat", "cycle", "uncertainty", "invalid", "unchanged"]
cheap = {{ base_url = "{url}", model = "scripted-{cheap}", price.call = 1.0 }}
strong = {{ base_url = "{url}", model = "scripted-strong", price.call = 6.75 }}
teacher = {{ base_url = "{url}", model = "scripted-teacher", price.call = 6.75 }}
"""


def write_tasks(tasks: list[Task], out: Path) -> Players:
    """Write the games that have a plan, numbered for the players and split afresh by id."""
    planned = [(task, plan) for task in tasks if (plan := expert_plan(Path(task.data["game"])))]
    out.mkdir(parents=True, exist_ok=True)
    with (out / "tasks.jsonl").open("w") as file:
        for number, (task, _) in enumerate(planned):
            row = {"id": task.id, "prompt": f"{task.prompt} (game {number})"}
            print(json.dumps(row | {"features": task.features} | task.data), file=file)
    return Players([plan for _, plan in planned])


async def play_cheap(config: Path) -> None:
    async with open_session(config) as session:
        await collect(session, limit=0)  # stores the tasks
        tasks = read_task_file(config.with_name("tasks.jsonl"))
        await session.play([Job(task, "cheap", 0)] for task in tasks)


def run_and_watch(command: str, config: Path) -> list[tuple[int, int]]:
    """Each second in which games are in play: the bytes of the run, and those of its workers."""
    samples, program = [], Path(sys.executable).with_name("switchpoint")
    with psutil.Popen([program, command], cwd=config.parent) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                children = run.children(recursive=True)
                workers = [p for p in children if "alfworld.game" in " ".join(p.cmdline())]
                if workers:
                    games = sum(worker.memory_info().rss for worker in workers)
                    samples.append((run.memory_info().rss, games))
            time.sleep(1)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, f"switchpoint {command}")
    return samples


def print_memory(samples: list[tuple[int, int]]) -> None:
    for quarter in range(4):
        part = samples[quarter * len(samples) // 4 : (quarter + 1) * len(samples) // 4]
        if part:
            run, workers = (max(column) >> 20 for column in zip(*part, strict=True))
            print(f"peak memory in quarter {quarter + 1}: run {run} MB, workers {workers} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["expert", "collect", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--games", type=int, default=160, help="for collect and run")
    args = parser.parse_args()
    tasks = read_tasks(args.folder)
    unseen, seen = ([task for task in tasks if task.split == part] for part in ("test", "dev"))
    expert, config = args.mode == "expert", args.out.absolute() / "switchpoint.toml"
    players = write_tasks(unseen if expert else (unseen + seen)[: args.games], args.out)
    with simulated_server(players) as server:
        cheap, steps = ("expert", 50) if expert else ("weak", 16)
        config.write_text(CONFIG.format(url=server.url, cheap=cheap, steps=steps))
        if expert:
            asyncio.run(play_cheap(config))
        else:
            print_memory(run_and_watch(args.mode, config))
    query = """SELECT arm, count(*) AS episodes, count(*) FILTER (success) AS won,
        count(*) FILTER (success IS NULL) AS no_outcome, sum(steps) AS steps
        FROM episodes GROUP BY arm ORDER BY arm"""
    print("The games are real; the players are scripted.")
    Project.open(config).connect().sql(query).show()


if __name__ == "__main__":
    main()
