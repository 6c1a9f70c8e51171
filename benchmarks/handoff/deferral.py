"""Step deferral in a world. No fork can measure it, as Cheap gets control back."""

import itertools

import numpy as np

from benchmarks.handoff.worlds import DIFFICULTY, READINGS, SIGNALS, SUCCESS, World, choose
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Arm
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.policy.rules import score_at
from switchpoint.schemas.model import Model
from switchpoint.schemas.policy import Scored


def deferral_points(world: World, model: Model) -> Floats:
    """(cost, success) at every threshold on one step's risk, weighted as in the fitted model."""
    risk = READINGS @ np.array([model.w[name] for name in SIGNALS])
    return np.array([expected(world, risk >= threshold) for threshold in np.unique(risk)])


def deferring(rule: Scored) -> Flags:
    """After which readings the rule gives Strong the next step."""
    latest = dict(zip(SIGNALS, READINGS.T, strict=True))
    return np.asarray(score_at(rule.scores[0], 1, {}, {}, {}, latest) >= rule.threshold)


def run_live(world: World, after: Flags, kind: Ints, rng: np.random.Generator) -> Arm:
    """Success on a solvable task, and cost, of one live run on each of these tasks."""
    tax, going = world.taxes["raw"], np.ones(len(kind), dtype=bool)
    state, strong, cold = np.zeros((3, len(kind)), dtype=np.intp)
    cost, defers = np.zeros(len(kind)), world.readings() @ after
    for step in range(1, world.steps + 1):
        moves = np.stack([world.moves(world.cheap, step), world.taxed_moves(tax, step)])
        state = np.where(going, choose(moves[strong, kind, state], rng), state)
        cost += going * _prices(world, step)[strong, cold]
        going &= rng.random(len(kind)) >= world.ending(step)[state]
        following = (rng.random(len(kind)) < defers[state]).astype(np.intp)
        strong, cold = following, following ^ strong
    return Arm((rng.random(len(kind)) < SUCCESS[state]) * 1.0, cost)


def _prices(world: World, step: int) -> Floats:
    """By whether Strong answers, and whether the cache is cold."""
    players = ((world.cheap, 1.0), (world.strong, world.taxes["raw"].price))
    return np.array(
        [[f * world.price(p, step, cold) for cold in (False, True)] for p, f in players]
    )


def expected(world: World, after: Flags) -> tuple[float, float]:
    """The exact mean cost and success."""
    defers = world.readings() @ after
    tax, cost, success = world.taxes["raw"], 0.0, 0.0
    mass = np.zeros((2, 2, len(DIFFICULTY), 3))  # by: Strong answers, cache is cold, kind, state
    mass[0, 0, :, 0] = 1 / len(DIFFICULTY)
    for step in range(1, world.steps + 1):
        following, ends = np.zeros(mass.shape), world.ending(step)
        for strong, cold in itertools.product((0, 1), repeat=2):
            cost += mass[strong, cold].sum() * _prices(world, step)[strong, cold]
            moves = world.taxed_moves(tax, step) if strong else world.moves(world.cheap, step)
            moved = np.einsum("ki,kij->kj", mass[strong, cold], moves)
            success += world.solvable @ moved @ (ends * SUCCESS)
            following[1, 1 - strong] += moved * (1 - ends) * defers
            following[0, strong] += moved * (1 - ends) * (1 - defers)
        mass = following
    return cost, success
