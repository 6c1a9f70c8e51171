"""Records drawn from the model itself, to check that a fit recovers it."""

from dataclasses import dataclass

import numpy as np

from switchpoint.fitting.likelihood import Floats, Parameters, Records


@dataclass(frozen=True)
class Draw:
    records: Records
    cumulative: Floats
    """(n, checkpoints, k): U(1) … U(C) of each task."""

    def q(self, theta: Parameters) -> Floats:
        """(n, checkpoints): q at every checkpoint of every task."""
        return theta.q(self.records.x, self.cumulative @ theta.w)

    def error_of_q(self, fitted: Parameters, truth: Parameters) -> float:
        """The root mean square error over all checkpoints."""
        return float(np.sqrt(np.mean((self.q(fitted) - self.q(truth)) ** 2)))


def example_parameters(features: int = 12, diagnostics: int = 5) -> Parameters:
    """A fixed θ with unequal weights and slopes of both signs."""
    w = np.arange(diagnostics, 0, -1.0)
    wave = np.arange(1, features + 1)
    return Parameters(
        w / w.sum(), np.r_[1.2, 0.4 * np.cos(wave)], np.r_[0.5, 0.15 * np.sin(wave)], 0.6
    )


def draw(theta: Parameters, n: int, rng: np.random.Generator, checkpoints: int = 10) -> Draw:
    """n tasks. A window is the block of two checkpoints in which the risk passes the threshold."""
    x = rng.normal(size=(n, len(theta.gamma) - 1))
    shape = (n, checkpoints, len(theta.w))
    rate = rng.uniform(0.05, 0.6, size=(n, 1, len(theta.w)))
    cumulative = np.cumsum(rng.exponential(size=shape) * (rng.random(shape) < rate), axis=1)
    solved = rng.random(n) < theta.pi(x)
    passed = theta.z(x, cumulative @ theta.w) >= rng.normal(size=(n, 1))
    kind = np.where(solved, np.where(passed[:, -1], "interval", "right"), "cure")
    before = np.where(passed[:, -1], passed.argmax(axis=1) // 2 * 2, checkpoints)
    from_zero, rows = np.pad(cumulative, ((0, 0), (1, 0), (0, 0))), np.arange(n)
    lower, upper = from_zero[rows, before], from_zero[rows, np.minimum(before + 2, checkpoints)]
    return Draw(Records.of(kind, x, lower, upper), cumulative)
