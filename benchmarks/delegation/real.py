"""A shadow run and live cascades with a real decision model, in front of a scripted LLM.

    llama-server -m 360M.gguf --host 127.0.0.1 --port 8001 -c 2048 -t 1 -np 1
    python -m benchmarks.delegation.real http://127.0.0.1:8001/v1 FOLDER

The tasks are made-up customer messages with two choices each. The LLM is always right, so the
figures measure the decision model alone.
"""

import argparse
import asyncio
import random
from itertools import product
from pathlib import Path

from switchpoint import terminal
from switchpoint.agents.simulated.project import settings, write_files
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.commands import shadow as shadow_command
from switchpoint.commands import thresholds as thresholds_command
from switchpoint.policy.rules import PolicyRoute
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.job import Job
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.policy import STRONG_ALONE, Candidate
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.session import Session, open_session
from switchpoint.stages.shadow import shadow
from switchpoint.stages.thresholds import thresholds
from switchpoint.storage.database import fetch, scalar

AGENT = """
async def run(task, model):
    messages, gold = [{"role": "user", "content": task.prompt}], task.data
    teams = ["billing", "shipping", "software"]
    team = await model.choose("team", messages, teams, gold["team"], question="What is this about?")
    asks = "Does the customer ask for money back?"
    refund = await model.confirm("refund", messages, asks, gold["refund"])
    return team == gold["team"] and refund == gold["refund"]
"""
PROBLEMS = {
    "billing": [
        "I was charged twice this month.",
        "My invoice shows the wrong amount.",
        "There is a fee on my bill that I do not know.",
        "You billed my old credit card.",
        "The tax on my receipt is too high.",
    ],
    "shipping": [
        "My parcel has not arrived.",
        "The courier left the box at the wrong house.",
        "Delivery is two weeks late.",
        "The package was crushed on the way.",
        "The tracking number shows no movement.",
    ],
    "software": [
        "The app crashes when I open it.",
        "The update will not install.",
        "I get an error on the login screen.",
        "The program freezes when I save.",
        "The search button does nothing.",
    ],
}
WISHES = {
    True: ["I want a refund.", "Give me my money back.", "Please repay me.", "Can I be refunded?"],
    False: ["Please look into it.", "What happened?", "Can you explain?", "Who can I talk to?"],
}
DEV_TASKS, SHADOWED_TASKS = 30, 60


def make_tasks() -> list[Json]:
    problems = [(team, text) for team, texts in PROBLEMS.items() for text in texts]
    wishes = [(refund, text) for refund, texts in WISHES.items() for text in texts]
    cases = list(product(problems, wishes))
    random.Random(0).shuffle(cases)
    return [
        {"id": f"m{i}", "prompt": f"{problem} {wish}", "team": team, "refund": refund}
        | {"split": "dev" if i < DEV_TASKS else "train"}
        for i, ((team, problem), (refund, wish)) in enumerate(cases)
    ]


def scripted_llm(request: Json) -> str:
    text = request["messages"][-1]["content"]
    if "- billing" in text:
        return next(team for team, texts in PROBLEMS.items() if any(t in text for t in texts))
    return "yes" if any(wish in text for wish in WISHES[True]) else "no"


async def live(session: Session, name: str, taus: dict[str, float]) -> list[object]:
    """A row of results for these thresholds in front of Strong, on the development tasks."""
    rows = fetch(session.project.connect(), "FROM tasks WHERE split = 'dev'")
    decider, asking = session.config.endpoint("decider"), session.config.delegation.asking
    cascade = Cascade(decider=decider.model, asking=asking, thresholds={"strong": taus})
    route = PolicyRoute(Candidate(name=name, family="cascade", rule=STRONG_ALONE))
    delegate = delegate_for(cascade)
    jobs = [Job(Task.from_row(row), "live", route=route, delegate=delegate) for row in rows]
    await session.play(jobs)
    query = """
        SELECT count(success), avg(success::INTEGER), avg(cost),
            1 - sum(coalesce(strong_usage['calls'], 0)) / sum(steps)
        FROM episodes WHERE policy = ?"""
    return [name, *session.project.connect().execute(query, [jobs[0].policy]).fetchall()[0]]


async def main(config: Path) -> None:
    async with open_session(config, "benchmark") as session:
        await collect(session)
        done = scalar(session.project.connect(), "SELECT count(DISTINCT task_id) FROM shadows")
        shadow_command.render(await shadow(session, limit=max(SHADOWED_TASKS - done, 0)))
        policies = {}
        for rule in ("safe", "paper"):
            fitted = thresholds(session.project, rule=rule)
            fitted.points = [point for point in fitted.points if point.llm == "strong"]
            thresholds_command.render(fitted)
            policies[rule] = {p.point: p.threshold for p in fitted.points if p.threshold}
        policies["fixed 0.5"] = {"team": 0.5, "refund": 0.5}
        rows = [await live(session, name, taus) for name, taus in policies.items()]
    terminal.table(["thresholds", "tasks", "success", "cost", "steps delegated"], rows, "Live")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("decider_url")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    decider = {"base_url": args.decider_url, "model": "smollm2", "concurrency": 1}
    with simulated_server(scripted_llm) as server:
        config = settings(server.url) | {
            "decider": decider | {"price": {"call": 0.00005}},
            "delegation": {"orders": 2},
        }
        asyncio.run(main(write_files(args.folder, config, make_tasks(), AGENT)))
