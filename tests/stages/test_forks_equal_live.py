"""On deterministic endpoints, forks, live runs and the deployed router agree task for task."""

import asyncio

import numpy as np
import pytest
from support.collecting import collected, query
from support.world import simulated_project

from switchpoint import Router, Task
from switchpoint.agents.simulated import agent
from switchpoint.agents.simulated.tasks import make_tasks
from switchpoint.fitting.board import Board
from switchpoint.fitting.candidates import build_candidates
from switchpoint.fitting.selection import Goal
from switchpoint.schemas.policy import load_policy
from switchpoint.stages.evaluation.market import Market
from switchpoint.stages.evaluation.policies import freeze
from switchpoint.stages.evaluation.splits import read_splits
from switchpoint.stages.fit import fit
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session
from switchpoint.stages.training_set import recipe_of

ROWS = [row | {"split": "dev" if n < 10 else "train"} for n, row in enumerate(make_tasks(30))]
TRIED = [
    ("tacit", "raw"),
    ("stopping", "trimmed"),
    ("stall", "restart"),
    ("prefix", "trimmed"),
    ("task_router", "raw"),
]


@pytest.mark.parametrize("mode", ["after_action", "proposal"])
async def test_forks_live_runs_and_the_router_agree(tmp_path, mode):
    prices = {
        "cheap": {"price": {"input": 0.1, "output": 0.4}},
        "strong": {"price": {"input": 3.0}},
    }
    with simulated_project(tmp_path, tasks=ROWS, checkpoint=mode, **prices) as (config, _):
        await collected(config)
        project, model = Project.open(config), fit(config).model
        splits = read_splits(project.connect(), mode, recipe_of(project.config), model.w)
        dev, rows = splits.dev, np.arange(10)
        train, forked = (Board.of(s.pairs, ["raw", "trimmed"]) for s in (splits.train, dev))
        every = build_candidates(train, forked, model, Goal())
        forked.add(every)
        picks = [most_divided(forked, family, style) for family, style in TRIED]
        live = Board.of(dev.pairs, ["raw", "trimmed"])
        async with open_session(project) as session:
            market = Market(project, project.connect(), session, None)
            await market.forks(dev, forked, forked.forks_for(picks))
            for index in live.add([every[pick] for pick in picks]):
                await market.live(dev, live, index, rows)
        by_forks, by_live = forked.results(picks), live.results(range(len(picks)))
        assert (
            by_forks.measured.all() and len(query(config, "FROM episodes WHERE arm = 'live'")) == 50
        )
        assert by_forks.success.tolist() == by_live.success.tolist()
        assert by_forks.cost == pytest.approx(by_live.cost)

        tasks = {row["id"]: Task(**row, data={"route": row["route"]}) for row in ROWS}
        for pick, success, cost in zip(picks, by_forks.success, by_forks.cost, strict=True):
            freeze(project, project.setup(), splits, every[pick])
            router = Router(load_policy(tmp_path / "lake/policy.json"))
            runs = await asyncio.gather(*(router.run(agent.run, tasks[t]) for t in dev.task_ids))
            await router.aclose()
            switches = forked.switches(pick)
            kept = [None if t == dev.pairs.width else dev.pairs.kept(t) for t in switches]
            assert [run.kept for run in runs] == kept and len(set(kept)) > 1
            assert [bool(run.result) for run in runs] == success.tolist()
            assert [run.cost for run in runs] == pytest.approx(cost)


def most_divided(board, family, style):
    """The candidate of this kind that switches at the most different checkpoints."""
    kind = [i for i, c in enumerate(board.candidates) if (c.family, c.style) == (family, style)]
    return max(kind, key=lambda index: len(set(board.switches(index))))
