"""Which forks can change the choice.

Candidates are measured on a doubling share of the development split. After each round, those that
surely miss the goal or surely lose to a safe rival drop out, and nothing more is bought for them.
A result on the whole split is projected as its estimate plus the mean error of that estimate on
the pairs measured so far.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from switchpoint.fitting.board import Board, Results
from switchpoint.fitting.handoffs import Forks
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.sample import Flags
from switchpoint.fitting.selection import Goal, constraints, merit

FIRST_ROUND = 16
"""Groups in the first round."""
SURELY = 2.5
"""Standard errors."""
INDIFFERENCE = 0.0025
"""A lead of less than this, in success or as a share of Strong's cost, is not worth buying."""


class Race:
    """Go through `rounds`, entering each round's forks in the board; `running` holds the rest."""

    def __init__(self, board: Board, entrants: Sequence[int], goal: Goal) -> None:
        self.board, self.goal = board, goal
        self.running = [index for index in entrants if self._could_qualify(index)]
        self._estimates = board.results(self.running)

    def rounds(self) -> Iterator[list[Forks]]:
        sample, groups = self.board.pairs.sample, FIRST_ROUND
        while groups * 1.5 < sample.groups and self.board.forks_for(self.running):
            rows = sample.rows_in(groups)
            yield self.board.forks_for(self.running, slice(rows))
            self._keep(self._hopeful(rows))
            groups *= 2
        yield self.board.forks_for(self.running)

    def _could_qualify(self, index: int) -> bool:
        """Whether it would meet the goal if each fork succeeded, and Strong's part were free."""
        board, pairs, goal = self.board, self.board.pairs, self.goal
        known, mean = board.results([index]), pairs.sample.mean
        if known.measured.all():
            return True
        paid = pairs.paid[np.arange(len(pairs)), board.switches(index) % pairs.width]
        cost = mean(np.where(known.measured[0], known.cost[0], paid))
        if goal.budget is not None:
            return bool(cost <= goal.budget)
        success = mean(np.where(known.measured[0], known.success[0], 1.0))
        return bool(success >= mean(pairs.strong.success) - goal.margin)

    def _keep(self, hopeful: Flags) -> None:
        """Candidates that need no fork cost nothing to keep."""
        before = self._estimates
        stay = hopeful | before.measured.all(axis=1)
        self.running = [index for index, kept in zip(self.running, stay, strict=True) if kept]
        self._estimates = before._replace(
            success=before.success[stay], cost=before.cost[stay], measured=before.measured[stay]
        )

    def _hopeful(self, rows: int) -> Flags:
        projected, success_noise, cost_noise = self._project(rows)
        mean = projected.sample.mean
        candidates = [self.board.candidates[index] for index in self.running]
        possible, safe = np.ones((2, len(candidates)), dtype=bool)
        for constraint in constraints(projected, candidates, self.goal):
            noise = success_noise if constraint.in_successes else cost_noise
            room, doubt = mean(constraint.values) - constraint.guard, SURELY * _size(noise)
            possible &= (room + doubt >= 0) | ~constraint.applies
            safe &= (room - doubt >= 0) | ~constraint.applies
        if not safe.any():
            return np.asarray(possible)
        by_cost = self.goal.budget is None
        merits, noise = mean(merit(projected, self.goal)), cost_noise if by_cost else success_noise
        leader = int(np.where(safe, merits, -np.inf).argmax())
        apart = noise - noise[leader]
        apart[:, -1] = np.maximum(noise[:, -1], noise[leader, -1])
        worthwhile = INDIFFERENCE * (float(mean(projected.strong.cost)) if by_cost else 1.0)
        may_win = merits - merits[leader] + SURELY * _size(apart) > worthwhile
        may_win[leader] = True
        return np.asarray(possible & may_win)

    def _project(self, rows: int) -> tuple[Results, Floats, Floats]:
        """Results on the whole split, and the parts of their error in success and in cost.

        The last part allows for one surprise, as a small round may have shown none.
        """
        before, now = self._estimates, self.board.results(self.running)
        seen = now.sample.take(slice(rows))
        unseen = np.sqrt(1 - seen.groups / now.sample.groups)
        forked = ~before.measured[:, :rows]
        lost = (forked & ~now.measured[:, :rows]).sum(axis=1)
        surprises = (1 + lost) * ~before.measured.all(axis=1) / seen.groups
        half_an_episode = float(now.sample.mean(now.strong.cost)) / 2
        noises = []
        for values, estimates, size in (
            (now.success, before.success, 1.0),
            (now.cost, before.cost, half_an_episode),
        ):
            errors = values[:, :rows] - estimates[:, :rows]
            values[:, rows:] = estimates[:, rows:] + seen.mean(errors)[:, None]
            noises.append(unseen * np.column_stack([seen.influence(errors), surprises * size]))
        return now, noises[0], noises[1]


def _size(parts: Floats) -> Floats:
    return np.asarray(np.linalg.norm(parts, axis=1))
