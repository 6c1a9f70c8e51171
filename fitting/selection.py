"""Choosing one candidate on the development split without rewarding luck.

With a budget, the choice is the most successful candidate within it; without one, the cheapest
within the margin of Strong (or of Cheap, if that is clearly the better model). Each constraint must
hold with room for chance, and a rule that reads evidence must clearly beat a mix of equal cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from switchpoint.fitting.board import Board, Prior, Results, is_plain
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Arm
from switchpoint.fitting.sample import Flags
from switchpoint.schemas.policy import CHEAP_ALONE, STRONG_ALONE, Candidate

BEYOND_CHANCE = 2.0
"""Standard errors by which a rule must beat the mix, and a challenger the current policy."""
OVERFIT_GROUPS = 2000
"""Rules flatter the split that they were fitted on, so one smaller than this has no say."""


@dataclass(frozen=True)
class Goal:
    budget: float | None = None
    margin: float = 0.03
    min_saving: float = 0.05


@dataclass(frozen=True)
class Constraint:
    """Met by a candidate whose mean of `values` is at least its `guard`."""

    values: Floats
    guard: Floats
    applies: Flags
    in_successes: bool


def over_mix(results: Results) -> Floats:
    """Each candidate's success less that of a random mix of equal cost, pair by pair.

    The cost term has a mean of 0 and carries the noise of matching the cost. Below the cheaper
    model's cost no mix exists, so the yardstick falls in a line to nothing for nothing.
    """
    mean = results.sample.mean
    low, high = sorted((results.cheap, results.strong), key=lambda arm: float(mean(arm.cost)))
    if mean(high.success) <= mean(low.success):
        high = low
    nothing = Arm(low.success * 0, low.cost * 0)
    costs, gains = mean(results.cost), np.empty(results.success.shape)
    under = costs < mean(low.cost) * (1 - 1e-9)
    for chosen, start, end in ((under, nothing, low), (~under, low, high)):
        rise, run = end.success - start.success, end.cost - start.cost
        span = float(mean(run)) or np.inf
        share = np.minimum((costs[chosen] - mean(start.cost)) / span, 1)[:, None]
        excess = results.cost[chosen] - start.cost - share * run
        slope = np.where(share < 1, mean(rise) / span, 0)
        gains[chosen] = results.success[chosen] - start.success - share * rise - slope * excess
    return gains


def margin_guard(error: Floats, margin: float) -> Floats:
    """The room to leave above "within the margin".

    Three errors, so that the test split can confirm the choice. Where those would pass the margin,
    the candidate need only match its baseline, but it always leaves one error.
    """
    return np.asarray(np.clip(margin, error, 3 * error))


def mix_guard(error: Floats, credit: Floats) -> Floats:
    """The lead over a mix that a rule must show.

    Two errors would throw away a small true gain too often, however much the training split says
    for it. So that split may supply one of them, never both.
    """
    return np.asarray(np.clip(BEYOND_CHANCE * error - credit, error, BEYOND_CHANCE * error))


def constraints(results: Results, candidates: Sequence[Candidate], goal: Goal) -> list[Constraint]:
    sample, cheap, strong = results.sample, results.cheap, results.strong
    plain = np.array([is_plain(candidate) for candidate in candidates])
    is_cheap, is_strong = (
        plain & np.array([candidate.rule == rule for candidate in candidates])
        for rule in (CHEAP_ALONE, STRONG_ALONE)
    )
    gains = over_mix(results)
    found = [
        Constraint(gains, mix_guard(sample.error(gains, 1.0), results.prior.credit), ~plain, True)
    ]
    if goal.budget is None:
        lead = cheap.success - strong.success
        upset = sample.mean(lead) > BEYOND_CHANCE * sample.error(lead, 1.0)
        best, is_best = (cheap, is_cheap) if upset else (strong, is_strong)
        held = results.success - best.success + goal.margin
        saved = best.cost * (1 - goal.min_saving) - results.cost
        guard = margin_guard(sample.error(held, 1.0), goal.margin)
        found.append(Constraint(held, guard, ~is_best, True))
        found.append(Constraint(saved, guard * 0, ~is_strong & ~is_cheap, False))
    else:
        spare, better = goal.budget - results.cost, results.success - cheap.success
        dearer = sample.mean(results.cost) > sample.mean(cheap.cost)
        found.append(Constraint(spare, sample.error(spare), plain | True, False))
        found.append(Constraint(better, sample.error(better, 1.0), dearer & ~is_cheap, True))
    return found


def qualified(
    results: Results, candidates: Sequence[Candidate], goal: Goal, *, guarded: bool = True
) -> Flags:
    """Which candidates meet every constraint: with room for chance, or on their means alone."""
    met = [
        (results.sample.mean(c.values) >= c.guard * guarded - 1e-12) | ~c.applies
        for c in constraints(results, candidates, goal)
    ]
    return np.asarray(np.all(met, axis=0))


def merit(results: Results, goal: Goal) -> Floats:
    """What the choice maximises, pair by pair.

    Success is drawn towards what the training split showed, which takes back part of any luck.
    """
    if goal.budget is None:
        return -results.cost
    luck = results.sample.mean(over_mix(results)) - results.prior.gains
    return np.asarray(results.success - (results.prior.trust * luck)[:, None])


def prior_from(train: Board, candidates: Sequence[Candidate], dev_groups: int) -> Prior | None:
    """What the training split says of each candidate.

    In a ranking it counts only as far as it measured the handoffs: a rule seeks out the estimates
    that are too high, so it would outrank one whose handoffs are all measured.
    """
    if train.pairs.sample.groups < OVERFIT_GROUPS:
        return None
    board, sample = Board(train.pairs, train.tables), train.pairs.sample
    entered = board.add(candidates)
    results = board.results(entered)
    handoffs = np.array([board.handoff_share(index) or 1.0 for index in entered])
    measured = sample.groups * np.maximum(1 - sample.mean(~results.measured) / handoffs, 0)
    trust, weight = (n / (n + dev_groups + OVERFIT_GROUPS) for n in (measured, sample.groups))
    gains = sample.mean(over_mix(results))
    return Prior(gains, np.asarray(trust), weight * gains)


def ranking(results: Results, candidates: Sequence[Candidate], goal: Goal) -> list[int]:
    """Best first: the qualified by merit, then the others by how far they fall short."""
    success, cost = results.sample.mean(results.success), results.sample.mean(results.cost)
    short = np.zeros(len(candidates))
    scale = max(float(results.sample.mean(results.strong.cost)), 1e-12)
    for c in constraints(results, candidates, goal):
        missing = np.maximum(c.guard - results.sample.mean(c.values) - 1e-12, 0)
        short += c.applies * missing / (1 if c.in_successes else scale)
    merits = results.sample.mean(merit(results, goal))
    first, second = (cost / scale, -success) if goal.budget is None else (-merits, cost / scale)
    return np.lexsort([second.round(9), first.round(9), short]).tolist()  # type: ignore[no-any-return]


def select(
    results: Results, candidates: Sequence[Candidate], goal: Goal, current: int | None = None
) -> int:
    """The position of the choice among measured candidates, which include Cheap and Strong.

    The `current` policy stays unless it now misses the goal or is beaten beyond chance.
    """
    sample = results.sample
    best = ranking(results, candidates, goal)[0]
    if not qualified(results, candidates, goal)[best]:  # nothing is safely within the budget
        plain = [place for place, candidate in enumerate(candidates) if is_plain(candidate)]
        best = min(plain, key=lambda place: float(sample.mean(results.cost[place])))
    if current is None or not qualified(results, candidates, goal, guarded=False)[current]:
        return best
    # The training split has no say here: it flatters the challenger, which was fitted on it.
    values, surprise = (-results.cost, 0.0) if goal.budget is None else (results.success, 1.0)
    lead = values[best] - values[current]
    beaten = sample.mean(lead) > BEYOND_CHANCE * sample.error(lead, surprise) + 1e-12
    return best if beaten else current
