"""The best that any rule can do on a world's evidence, by dynamic programming over beliefs.

Bayes' rule turns the task's features and the signals so far into a belief about the hidden state,
and nothing else in the history matters. The value of a belief is convex, so interpolating it on a
grid can only overstate it: the result is an upper bound on what unlimited data could teach.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from benchmarks.handoff.worlds import DIFFICULTY, SUCCESS, World
from switchpoint.fitting.likelihood import Floats
from switchpoint.schemas.deployment import Style

GRID = 41
# A belief is (off track, stuck if off track), in which the three chances are bilinear.
_OFF, _STUCK = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, GRID)] * 2, indexing="ij"))
BELIEFS = np.column_stack([1 - _OFF, _OFF * (1 - _STUCK), _OFF * _STUCK])


class Oracle:
    def __init__(self, world: World) -> None:
        self._prices = np.linspace(0, 3, 121) / world.expected(world.strong)[1].mean()
        choices = [*([style] for style in world.styles), world.styles, world.styles]
        kinds = np.unique(DIFFICULTY, return_index=True)[1]
        self._worth = np.mean([_worth(world, k, choices, self._prices) for k in kinds], axis=0)

    def one_style(self, cost: float, restarts: bool = True) -> float:
        """The best success at this mean cost for a rule that has one style, as a policy does."""
        return float(self._best(cost)[: -2 if restarts else -3].max())

    def any_style(self, cost: float) -> float:
        """The same for a rule that may also pick its style task by task."""
        return float(self._best(cost)[-2])

    def any_control(self, cost: float) -> float:
        """The same for a rule that may also lend single steps to Strong, with a warm cache."""
        return float(self._best(cost)[-1])

    def _best(self, cost: float) -> Floats:
        return np.asarray((self._worth + self._prices * cost).min(axis=1))


def _worth(world: World, kind: int, choices: Sequence[Sequence[Style]], prices: Floats) -> Floats:
    """(choices, prices): the best mean of success − price · cost on one kind of task.

    The last of the choices may also defer single steps.
    """
    handoffs = {style: world.expected_handoff(style) for style in world.styles}
    worth = np.zeros((len(BELIEFS), len(choices), len(prices)))
    for checkpoint in reversed(range(world.steps)):
        step = checkpoint + 1
        tax, own = world.taxes["raw"], world.moves(world.cheap, step)
        waiting = _after_step(world, kind, step, own, worth) - prices * world.price(
            world.cheap, step
        )
        lent = _after_step(world, kind, step, world.taxed_moves(tax, step), worth[:, -1:])[:, 0]
        lent -= prices * tax.price * world.price(world.strong, step)
        waiting[:, -1] = np.maximum(waiting[:, -1], lent)
        stopping = {
            style: BELIEFS
            @ (success[checkpoint, kind, :, None] - cost[checkpoint, kind, :, None] * prices)
            for style, (success, cost) in handoffs.items()
        }
        best = [np.max([stopping[style] for style in styles], axis=0) for styles in choices]
        worth = np.maximum(waiting, np.stack(best, axis=1))
    return np.asarray(worth[0])


def _after_step(world: World, kind: int, step: int, moves: Floats, worth: Floats) -> Floats:
    """What each belief is worth if the step is taken with these moves, before its price."""
    ahead, ends = BELIEFS @ moves[kind], world.ending(step)
    ended = ahead @ (ends * SUCCESS) * world.solvable[kind]
    later = _updates(ahead * (1 - ends), world.readings()) @ worth.reshape(len(BELIEFS), -1)
    return np.asarray(later.reshape(worth.shape) + ended[:, None, None])


def _updates(going_on: Floats, readings: Floats) -> csr_array:
    """The chance of moving from each belief to each other one, over the next reading."""
    joint = going_on[:, None, :] * readings.T
    chance, off = joint.sum(axis=2), joint[..., 1:].sum(axis=2)
    places = np.stack([off / (chance + 1e-300), joint[..., 2] / (off + 1e-300)]) * (GRID - 1)
    below = np.minimum(places.astype(int), GRID - 2)
    above = places - below
    weights, targets = [], []
    for up, right in ((0, 0), (0, 1), (1, 0), (1, 1)):
        weights.append(chance * np.abs(1 - up - above[0]) * np.abs(1 - right - above[1]))
        targets.append((below[0] + up) * GRID + below[1] + right)
    sources = np.broadcast_to(np.arange(len(BELIEFS))[:, None], np.shape(targets))
    cells = sources.ravel(), np.ravel(targets)
    return csr_array((np.ravel(weights), cells), shape=(len(BELIEFS),) * 2)
