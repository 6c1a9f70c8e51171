"""What a reader must know about an evaluation besides its numbers."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterator

from switchpoint.fitting.board import is_plain
from switchpoint.fitting.selection import select
from switchpoint.policy.diagnostics import BUILT_IN
from switchpoint.schemas.config import Config
from switchpoint.schemas.evaluation import Evaluated
from switchpoint.schemas.policy import CHEAP_ALONE, Candidate
from switchpoint.schemas.text import figure
from switchpoint.stages.evaluation.contest import Contest

ESTIMATES_ONLY = (
    "With no agent and endpoints to fork with, handoffs that keep Cheap's work are estimates and "
    "cannot be selected. Restarts are measured by the pairs themselves."
)


def on_signals(config: Config, seen: Collection[str]) -> Iterator[str]:
    known = sorted({*BUILT_IN, *seen})
    for name in config.deployment.signals or ():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            yield (
                f"[deployment] signals names {name!r}, which is not built in and which no episode "
                f"has observed{f'; did you mean {close[0]}?' if close else '.'}"
            )


def on_measuring(contest: Contest, set_aside: int) -> Iterator[str]:
    market, splits = contest.market, contest.splits
    if not contest.can_run:
        yield ESTIMATES_ONLY
    if astray := sum(int(market.astray(split).sum()) for split in (splits.dev, splits.test)):
        yield (
            f"The agent does not repeat its requests (timestamps and temporary paths do that), so "
            f"forks cannot serve on {astray:,} pairs, and only a shortlist ran there, live."
        )
    if market.lost:
        reasons = ", ".join(f"{n:,} {why}" for why, n in Counter(market.lost.values()).items())
        yield f"Runs with no outcome: {reasons}. Pairs set aside for that: {set_aside:,}."
    if splits.estimated_costs:
        yield f"Costs are estimates in {splits.estimated_costs:,} pairs that have no token counts."


def on_restarts(contest: Contest, chosen: int) -> Iterator[str]:
    """Whether declaring restarts safe would change the choice."""
    board = contest.board
    restarts = [index for index, c in enumerate(board.candidates) if c.style == "restart"]
    if "restart" in contest.config.deployment.styles or not restarts:
        return
    field = sorted({*contest.measured()[0], *restarts})
    results = contest.results(field)
    best = select(results, contest.candidates(field), contest.goal, field.index(chosen))
    if field[best] in restarts:
        mean = results.sample.mean
        success, cost = float(mean(results.success[best])), float(mean(results.cost[best]))
        yield (
            f"A restart does better on the development split: {board.candidates[field[best]].name} "
            f"solves {success:.1%} at {figure(cost)} a task. If running the agent twice on a task "
            'is safe in production, add "restart" to styles under [deployment].'
        )


def on_verdict(result: Evaluated, selected: Candidate) -> Iterator[str]:
    assert result.verdict
    cost = next((line.cost for line in result.results if line.selected), 0.0)
    budget = figure(result.budget or 0.0, 6)
    if result.budget is not None and cost > result.budget:
        yield f"Nothing is within the budget of {budget}; {selected.name} is the cheapest."
    elif result.budget is not None and result.test and result.test.cost.low > result.budget:
        yield f"On the test split the policy costs more than the budget of {budget}."
    agrees = {
        "use_cheap": is_plain(selected) and selected.rule == CHEAP_ALONE,
        "use_strong": is_plain(selected) and selected.rule != CHEAP_ALONE,
    }
    if not agrees.get(result.verdict.kind, True):
        yield (
            f"policy.json still holds {selected.name}, as the test split may not choose it. "
            "Follow the verdict instead."
        )
