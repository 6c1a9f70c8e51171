"""Scoring the frozen policy on the test split, and counting the looks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.board import Board, runs_live
from switchpoint.fitting.sample import Flags
from switchpoint.fitting.verdict import compare
from switchpoint.schemas.evaluation import Comparison, Scoreline
from switchpoint.schemas.policy import Candidate
from switchpoint.schemas.tables.evaluation import LOOKS
from switchpoint.stages.evaluation.market import MOST_LOST, Market
from switchpoint.stages.evaluation.policies import needs_forks
from switchpoint.stages.evaluation.scorelines import scorelines
from switchpoint.stages.evaluation.splits import Split
from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection, scalar

GROWTH = 1.1
"""An unchanged policy is scored again only when the test split has grown by this factor."""

_LAST_LOOK = """
SELECT arg_max(task_ids, stored_at) FROM stored_looks WHERE version = ? AND policy_id = ?
"""


class Scored(NamedTuple):
    lines: list[Scoreline]
    comparisons: list[Comparison]
    """The policy's first; empty if it could not be scored."""
    looks: int
    set_aside: int


async def score(
    project: Project,
    con: Connection,
    market: Market,
    test: Split,
    selected: Candidate,
    others: Sequence[Candidate],
) -> Scored:
    """`others` are scored beside the policy where that buys nothing. They change no choice."""
    looks = int(scalar(con, "SELECT count(*) FROM looks"))
    if not len(test.pairs):
        return Scored([], [], looks, 0)
    version = project.setup(con).version_of("live")
    rows, is_new = _tasks_to_score(test, scalar(con, _LAST_LOOK, [version, selected.id]) or [])
    board = Board.of(test.pairs, ["raw", "trimmed"])
    board.add([selected, *others])
    await market.forks(test, board, board.forks_for([0], rows))
    if runs_live(selected) or needs_forks(selected):
        live = rows if runs_live(selected) else rows & market.astray(test)
        if live.any():
            await market.live(test, board, 0, np.flatnonzero(live))
    measured = board.results(range(len(board.candidates))).measured
    scored = rows & measured[0]
    if scored.sum() < (1 - MOST_LOST) * rows.sum():
        return Scored([], [], looks, int((rows & ~scored).sum()))
    if is_new:
        look = {"version": version, "policy": selected.name, "policy_id": selected.id}
        project.lake.append(LOOKS, [look | {"task_ids": sorted(set(test.task_ids))}])
    free = [i for i, other in enumerate(others, 1) if not needs_forks(other) and measured[i].all()]
    results = board.results([0, *free]).on(scored)
    return Scored(
        scorelines(board, [0, *free], results, "test", project.config, selected=0),
        compare(results, [board.candidates[index].name for index in [0, *free]]),
        looks + is_new,
        int((rows & ~scored).sum()),
    )


def _tasks_to_score(test: Split, last_look: Sequence[str]) -> tuple[Flags, bool]:
    """The rows to score, and whether that is a new look."""
    seen = set(last_look)
    rows = np.array([task in seen for task in test.task_ids], dtype=bool)
    if len(rows) < GROWTH * rows.sum():
        return rows, False
    return rows | True, True
