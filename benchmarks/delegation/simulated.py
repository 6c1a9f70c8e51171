"""Fitted thresholds against fixed ones, and the cascade with the handoff, on the simulated desk.

    python -m benchmarks.delegation.simulated FOLDER

The product's own stages fit and select everything over HTTP, with a margin of one point. Every
policy is then played on the same fresh tickets, by the product's episode but with no sockets.
"""

import argparse
import asyncio
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from switchpoint import terminal
from switchpoint.agents.simulated.desk import agent, world
from switchpoint.agents.simulated.project import write_files
from switchpoint.agents.simulated.replies import completion
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.commands.thresholds import render
from switchpoint.endpoints.client import Client
from switchpoint.fitting.candidates import CHEAP, STRONG
from switchpoint.policy.rules import PolicyRoute
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.control import EpisodeOver
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.handle import Model
from switchpoint.schemas import jsontext
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.policy import Candidate, load_policy
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.evaluate import evaluate
from switchpoint.stages.fit import fit
from switchpoint.stages.label import label
from switchpoint.stages.project import Project
from switchpoint.stages.records import records
from switchpoint.stages.session import open_session
from switchpoint.stages.shadow import shadow
from switchpoint.stages.thresholds import thresholds

Floats = NDArray[np.float64]

MARGIN = 0.01
SINGLE_THRESHOLDS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999)
FIRST_FRESH_TICKET = 50_000


async def select(folder: Path, url: str, train: int, dev: int) -> dict[str, Candidate]:
    """What `evaluate` selects without a decision model, and then with one."""
    settings = world.desk_settings(url) | {"evaluate": {"margin": MARGIN}}
    tickets = world.make_tickets(train=train, dev=dev)
    selected = {}
    for name, config in (("handoff", settings | {"decider": None}), ("both together", settings)):
        path = write_files(folder, config, tickets, world.desk_agent_source())
        async with open_session(path, "benchmark") as session:
            await collect(session)
            await label(session)
            records(path)
            fit(path)
            if config["decider"]:
                await shadow(session)
            result = await evaluate(session)
        assert result.policy_file
        selected[name] = load_policy(result.policy_file)
        terminal.say(f"{name}: evaluate selected {result.selected}")
    lines = [r for r in result.results if r.family in ("cascade", "both")]
    terminal.table(
        ["tested live", "success", "cost"], [(r.policy, r.success, r.cost) for r in lines]
    )
    return selected


def cascade(taus: dict[str, float]) -> Candidate:
    delegated = Cascade(decider=world.DECIDER, thresholds={"strong": taus})
    return STRONG.model_copy(update={"cascade": delegated})


def rivals(project: Project) -> dict[str, Candidate]:
    """Cascades in front of Strong, with thresholds that are fitted or fixed."""
    found = {}
    for rule in ("safe", "paper"):
        points = [p for p in thresholds(project, rule=rule).points if p.llm == "strong"]
        taus = {p.point: p.threshold for p in points if p.threshold is not None}
        found[f"cascade, {rule} rule"] = cascade(taus)
    fixed = {"always delegate": 0.0, "fixed 0.5": 0.5} | {
        f"single {t}": t for t in SINGLE_THRESHOLDS
    }
    return found | {name: cascade({p.point: tau for p in points}) for name, tau in fixed.items()}


class Direct(Client):
    """The world's models with no server between. Policies meet the same states, so it remembers."""

    def __init__(self, role: str, endpoint: Endpoint) -> None:
        super().__init__(role, endpoint)
        self.replies: dict[bytes, Reply] = {}

    async def complete(
        self, messages: bytes, params: Json, on_paid: Callable[[Reply], None] = lambda reply: None
    ) -> Reply:
        if messages not in self.replies:
            request = self.settings(params) | {"messages": jsontext.loads(messages)}
            raw = jsontext.dumps(completion(world.Desk()(request), request))
            self.replies[messages] = self.reread(raw, messages, params)
        on_paid(self.replies[messages])
        return self.replies[messages]


async def play(project: Project, policies: list[Candidate], count: int) -> Floats:
    """Success and cost, by policy and ticket."""
    clients = {role: Direct(role, endpoint) for role, endpoint in project.config.endpoints.items()}
    steering = [(PolicyRoute(policy), delegate_for(policy.cascade)) for policy in policies]
    results = np.zeros((2, len(policies), count))
    for column in range(count):
        row = world.ticket(f"ticket-{FIRST_FRESH_TICKET + column}")
        task = Task(id=row["id"], prompt=row["prompt"], features=row["features"], data=row)
        for number, (route, delegate) in enumerate(steering):
            episode = Episode(
                task, clients, max_steps=world.MAX_STEPS, route=route, delegate=delegate
            )
            try:
                success = await agent.run(task, Model(episode))
            except EpisodeOver as over:
                assert over.reason == "step_limit"
                success = False
            results[:, number, column] = success, episode.calls.paid
        for client in clients.values():
            client.replies.clear()
    return results


def interval(differences: Floats) -> str:
    return f"{differences.mean():+.2f} ± {1.96 * differences.std() / len(differences) ** 0.5:.2f}"


def report(names: list[str], success: Floats, cost: Floats, worth: float) -> None:
    """Net gain, which thresholds are meant to maximise, is the saving less lost tasks' worth."""
    saved = 100 * (cost[0] - cost) / cost[0].mean()
    net = saved + 100 * worth * (success - success[0]) / cost[0].mean()
    fitted = net[names.index("cascade, safe rule")]
    columns = ["policy", "success", "points vs Strong", "saving, %", "net gain, %", "vs safe rule"]
    rows = [
        (
            name,
            f"{s.mean():.2%}",
            interval(100 * (s - success[0])),
            interval(c),
            interval(n),
            interval(n - fitted),
        )
        for name, s, c, n in zip(names, success, saved, net, strict=True)
    ]
    terminal.table(columns, rows, f"{success.shape[1]:,} fresh tickets, with 95% intervals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in (("train", 800), ("dev", 600), ("fresh", 3000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with simulated_server(world.Desk()) as server:
        selected = asyncio.run(select(args.folder, server.url, args.train, args.dev))
    project = Project.open(args.folder)
    render(fitted := thresholds(project))
    policies = {"Strong": STRONG, "Cheap": CHEAP} | rivals(project) | selected
    success, cost = asyncio.run(play(project, list(policies.values()), args.fresh))
    report(list(policies), success, cost, fitted.task_worth or 0.0)


if __name__ == "__main__":
    main()
