"""Results as the rows that people read."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from switchpoint.fitting.board import Board, Results
from switchpoint.schemas.config import Config
from switchpoint.schemas.evaluation import Scoreline
from switchpoint.stages.evaluation.policies import deployable, style_of


def scorelines(
    board: Board,
    indices: Sequence[int],
    results: Results,
    split: Literal["dev", "test"],
    config: Config,
    selected: int | None = None,
) -> list[Scoreline]:
    """A row for each of these candidates, whose `results` are in the same order."""
    sample, measured = results.sample, np.asarray(results.measured.all(axis=1))
    success, cost = sample.mean(results.success).clip(0, 1), sample.mean(results.cost)
    success, cost = success.round(12), cost.round(12)
    lines = []
    for place, index in enumerate(indices):
        candidate = board.candidates[index]
        no_worse = (success >= success[place]) & (cost <= cost[place])
        better = (success > success[place]) | (cost < cost[place])
        lines.append(
            Scoreline(
                policy=candidate.name,
                policy_id=candidate.id,
                family=candidate.family,
                style=style_of(candidate),
                split=split,
                tasks=round(float(sample.weight.sum())),
                success=success[place],
                cost=cost[place],
                handoffs=board.handoff_share(index),
                measured=bool(measured[place]),
                deployable=deployable(candidate, config),
                frontier=bool(measured[place] and not (measured & no_worse & better).any()),
                selected=index == selected,
            )
        )
    return lines
