"""Simulated worlds for the handoff experiments. No policy appears in this file.

An episode is on track, drifting or stuck. Each step moves that state by the rates of whichever
model answers, then shows noisy signals of it. The last state decides success, unless no model can
solve the task. The paper's own simulator is not available, so the structure and prices are ours.
Five numbers of `PAPER` were solved for its published success rates and AUCs, and then rounded:
`python -m benchmarks.handoff.calibrate`. Each budget lies 40% of the way from Cheap to Strong.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, logit

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.sample import Ints
from switchpoint.schemas.deployment import Style

KINDS_OF_TASK = np.array(list(itertools.product((0.0, 1.0), repeat=4)))
FEATURES = ("long", "vague", "rare", "urgent")
DIFFICULTY = (KINDS_OF_TASK - 0.5) @ np.array([1.0, 0.7, 0.4, 0.0])
SUCCESS = np.array([0.97, 0.45, 0.03])
"""By the last state."""
SIGNALS = ("repeat", "invalid", "uncertainty")
READINGS = np.array(list(itertools.product((0.0, 1.0), (0.0, 1.0), (0.0, 1 / 3, 2 / 3, 1.0))))
"""Every combination of the signals' values."""


@dataclass(frozen=True)
class Player:
    drift: float
    """On track to drifting, on a task of middling difficulty."""
    recover: float
    stick: float
    unstick: float
    """Stuck to drifting."""
    price: float


@dataclass(frozen=True)
class Tax:
    """What a handoff that keeps Cheap's work costs Strong."""

    habits: float = 0.0
    """The share of Strong's steps that go as Cheap's would."""
    price: float = 1.0


@dataclass(frozen=True)
class World:
    name: str
    cheap: Player
    strong: Player
    feature_effect: float
    signal_effect: float
    misread: float
    """Added to the log-odds of drifting at the first step."""
    hopeless: float
    """The share of middling tasks that no model can solve. Nothing in an episode shows it."""
    budget: float = 16.0
    steps: int = 10
    finish: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The chance, by state, that a step before the last ends the episode."""
    context: float = 0.0
    """What each earlier step adds to a call's price when it is not cached."""
    cached: float = 0.1
    taxes: dict[Style, Tax] = field(default_factory=lambda: {"raw": Tax()})

    @property
    def styles(self) -> list[Style]:
        return [*self.taxes, "restart"]

    @property
    def solvable(self) -> Floats:
        """By kind of task."""
        return np.asarray(expit(-logit(self.hopeless) - self.feature_effect * DIFFICULTY))

    def moves(self, player: Player, step: int) -> Floats:
        """(kind of task, state, next state) for this step, counted from 1."""
        odds = logit(player.drift) + self.feature_effect * DIFFICULTY + self.misread * (step == 1)
        moves = np.zeros((len(DIFFICULTY), 3, 3))
        moves[:, 0, 0], moves[:, 0, 1] = expit(-odds), expit(odds)
        moves[:, 1] = player.recover, 1 - player.recover - player.stick, player.stick
        moves[:, 2] = 0.0, player.unstick, 1 - player.unstick
        return moves

    def taxed_moves(self, tax: Tax, step: int) -> Floats:
        cheap, strong = self.moves(self.cheap, step), self.moves(self.strong, step)
        return tax.habits * cheap + (1 - tax.habits) * strong

    def price(self, player: Player, step: int, cold: bool = False) -> float:
        return player.price * (1 + self.context * (step - 1) * (1.0 if cold else self.cached))

    def ending(self, step: int) -> Floats:
        return np.ones(3) if step == self.steps else np.array(self.finish)

    def readings(self) -> Floats:
        """(state, reading): the chance of each row of `READINGS`."""
        trouble = self.signal_effect * np.array([[0.0, 0.0, 0.0], [0.5, 1.0, 1.0], [1.5, 1.0, 1.5]])
        odds = np.exp((np.array([-2.0, -2.3, -1.5]) + trouble) @ READINGS.T)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def expected(self, player: Player) -> tuple[Floats, Floats]:
        """Success and cost of one model alone, by kind of task."""
        success, cost = self._backwards(player, None)
        return success[0, :, 0], cost[0, :, 0]

    def expected_handoff(self, style: Style) -> tuple[Floats, Floats]:
        """Success, and Strong's cost, by (checkpoint, kind of task, state)."""
        success, cost = self._backwards(self.strong, self.taxes.get(style))
        alone = slice(None) if style == "restart" else slice(1)
        for table, own in zip((success, cost), self.expected(self.strong), strict=True):
            table[alone] = own[:, None]
        return success, cost

    def _backwards(self, player: Player, tax: Tax | None) -> tuple[Floats, Floats]:
        success, cost = np.zeros((2, self.steps + 1, len(DIFFICULTY), 3))
        cold = np.zeros(self.steps + 1)
        for step in range(self.steps, 0, -1):
            moves = self.taxed_moves(tax, step) if tax else self.moves(player, step)
            ends, factor = self.ending(step), tax.price if tax else 1.0
            after = ends * SUCCESS * self.solvable[:, None] + (1 - ends) * success[step]
            success[step - 1] = np.einsum("kij,kj->ki", moves, after)
            later = np.einsum("kij,kj->ki", moves, (1 - ends) * cost[step])
            cost[step - 1] = factor * self.price(player, step) + later
            cold[step - 1] = factor * (self.price(player, step, True) - self.price(player, step))
        return success[:-1], (cost + cold[:, None, None])[:-1]


def choose(chances: Floats, rng: np.random.Generator) -> Ints:
    """One index for each row of chances."""
    passed = chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))
    return np.asarray(np.count_nonzero(passed, axis=1))


@dataclass(frozen=True)
class Rollouts:
    """Success is as if every task were solvable. Tables have a column a checkpoint, from 0."""

    success: Floats
    cost: Floats
    steps: Ints
    state: Ints
    reading: Ints
    paid: Floats


def roll_out(world: World, player: Player, kind: Ints, rng: np.random.Generator) -> Rollouts:
    """One model alone on tasks of these kinds."""
    state, reading = np.zeros((2, len(kind), world.steps + 1), dtype=np.intp)
    steps, readings = np.full(len(kind), world.steps), world.readings()
    for step in range(1, world.steps + 1):
        state[:, step] = choose(world.moves(player, step)[kind, state[:, step - 1]], rng)
        reading[:, step] = choose(readings[state[:, step]], rng)
        ends = rng.random(len(kind)) < world.ending(step)[state[:, step]]
        steps[ends & (steps > step)] = step
    paid = np.cumsum([0.0, *(world.price(player, step) for step in range(1, world.steps + 1))])
    success = rng.random(len(kind)) < SUCCESS[state[np.arange(len(kind)), steps]]
    by_pair = np.tile(paid[:-1], (len(kind), 1))
    return Rollouts(success * 1.0, paid[steps], steps, state[:, :-1], reading[:, :-1], by_pair)


def finish(
    world: World, tax: Tax, kind: Ints, state: Ints, kept: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Success on a solvable task, and Strong's cost, from these states after `kept` steps."""
    state, cost, over = state.copy(), np.zeros(len(kind)), np.zeros(len(kind), dtype=bool)
    for step in range(1, world.steps + 1):
        now = np.flatnonzero((kept < step) & ~over)
        state[now] = choose(world.taxed_moves(tax, step)[kind[now], state[now]], rng)
        cold, warm = (tax.price * world.price(world.strong, step, c) for c in (True, False))
        cost[now] += np.where(kept[now] == step - 1, cold, warm)
        over[now] = rng.random(len(now)) < world.ending(step)[state[now]]
    return (rng.random(len(kind)) < SUCCESS[state]) * 1.0, cost


PAPER = World(
    "paper",
    cheap=Player(drift=0.0113, recover=0.15, stick=0.35, unstick=0.03, price=1.0),
    strong=Player(drift=0.00565, recover=0.6, stick=0.08, unstick=0.12, price=2.5),
    feature_effect=0.96,
    signal_effect=1.24,
    misread=5.645,
    hopeless=0.076,
)
TAX = replace(
    PAPER,
    name="tax",
    taxes={"raw": Tax(habits=0.6, price=1.6), "trimmed": Tax(habits=0.2, price=1.15)},
)
TOKENS = replace(
    PAPER,
    name="tokens",
    strong=replace(PAPER.strong, price=5.0),
    steps=20,
    finish=(0.16, 0.06, 0.02),
    context=0.4,
    budget=25.5,
)
NO_PAY = replace(
    PAPER, name="no_pay", feature_effect=0.0, signal_effect=0.0, taxes={"raw": Tax(habits=1.0)}
)
"""The evidence says nothing, and Strong does no better than Cheap with Cheap's history."""

WORLDS = {world.name: world for world in (PAPER, TAX, TOKENS, NO_PAY)}
