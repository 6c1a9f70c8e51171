"""Solve the ten-step world for the paper's published rates and AUCs. No policy is run.

Each AUC is for telling Cheap's failures from its successes. Risk is the sum of the signals, and
its AUCs are means over the nine checkpoints.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import rankdata

from benchmarks.handoff.worlds import DIFFICULTY, PAPER, READINGS, WORLDS, World, roll_out
from switchpoint.fitting.likelihood import Floats

PUBLISHED = {
    "cheap": 0.4459,
    "strong": 0.8488,
    "auc of features": 0.605,
    "auc of one step": 0.691,
    "auc of cumulative risk": 0.774,
}


def auc(scores: Floats, failed: Floats) -> float:
    failures = failed.sum()
    above = rankdata(scores.round(9)) @ failed - failures * (failures + 1) / 2
    return float(above / (failures * (len(failed) - failures)))


def describe(world: World, tasks: int = 40_000, seed: int = 0) -> Floats:
    """The world's own figures, in the order of `PUBLISHED`."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(DIFFICULTY), size=tasks)
    run = roll_out(world, world.cheap, kind, rng)
    failed = 1 - run.success * (rng.random(tasks) < world.solvable[kind])
    risk = READINGS.sum(axis=1)[run.reading[:, 1:]]
    rates = [world.expected(player)[0].mean() for player in (world.cheap, world.strong)]
    risks = [np.mean([auc(at, failed) for at in table.T]) for table in (risk, risk.cumsum(axis=1))]
    return np.array([*rates, auc(DIFFICULTY[kind], failed), *risks])


def with_numbers(numbers: Floats) -> World:
    drift, hopeless, features, signals, misread = numbers
    return replace(
        PAPER,
        cheap=replace(PAPER.cheap, drift=drift),
        strong=replace(PAPER.strong, drift=drift / 2),
        hopeless=hopeless,
        feature_effect=features,
        signal_effect=signals,
        misread=misread,
    )


def main() -> None:
    targets = np.array(list(PUBLISHED.values()))
    solved = least_squares(
        lambda numbers: describe(with_numbers(numbers)) - targets,
        [0.02, 0.08, 0.8, 1.4, 5.0],
        bounds=([1e-4, 1e-4, 0, 0, 0], [0.9, 0.9, 5, 5, 10]),
        diff_step=0.04,
        x_scale=[0.01, 0.01, 0.2, 0.2, 1.0],
        max_nfev=12,
    )
    print("Cheap's drift, hopeless, feature_effect, signal_effect, misread:", solved.x.round(5))
    print("they give", describe(with_numbers(solved.x), seed=1).round(4), "for", PUBLISHED)
    for world in WORLDS.values():
        alone = [v.mean() for player in (world.cheap, world.strong) for v in world.expected(player)]
        print(world.name, "success and cost of Cheap, then Strong:", np.round(alone, 4))


if __name__ == "__main__":
    main()
