"""Random pairs as arrays, from a world where a `repeat` signal gives Cheap's failures away."""

import numpy as np

from switchpoint.fitting.board import Board
from switchpoint.fitting.naming import design
from switchpoint.fitting.pairs import Arm, Pairs
from switchpoint.fitting.sample import Sample
from switchpoint.schemas.model import Column, Model

COLUMNS = (Column(name="size", feature="size", kind="number", fill=0.5),)
MODEL = Model(
    w={"repeat": 0.7, "noise": 0.2, "elapsed": 0.1},
    gamma={"intercept": 1.5, "size": -0.5},
    beta={"intercept": 0.2, "size": 0.3},
    s=0.6,
    columns=list(COLUMNS),
)


def random_pairs(n, seed=0, *, cheap=0.5, strong=0.9, telling=0.8, mode="after_action", group=1):
    """Cheap's steps cost 1 and Strong's 5. `telling` is how often a lost Cheap repeats itself."""
    rng = np.random.default_rng(seed)
    checkpoints = rng.integers(0, 9, n) if n < 50 else rng.integers(3, 9, n)
    asked = (np.arange(9) > 0) & (np.arange(9) <= checkpoints[:, None])
    solved = rng.random(n) < cheap
    repeats = rng.random((n, 9)) < np.where(solved, 0.02, max(telling, 0.02))[:, None]
    features = [{"size": size} for size in rng.random(n).tolist()]
    steps = checkpoints + 1.0
    return Pairs(
        mode=mode,
        sample=Sample(np.arange(n) // group, np.ones(n)),
        cheap=Arm(solved * 1.0, steps),
        strong=Arm((rng.random(n) < strong) * 1.0, 5 * steps),
        strong_steps=steps,
        checkpoints=checkpoints,
        paid=np.tile(np.arange(9.0), (n, 1)),
        latest={"repeat": repeats * asked * 1.0, "noise": rng.random((n, 9)) * asked},
        columns=COLUMNS,
        x=design(COLUMNS, features),
        features=features,
    )


def fork(board: Board, wanted, tax=0.0):
    """Strong ends as it did alone, but for a `tax` share of pairs; it pays for the steps left."""
    pairs = board.pairs
    for forks in wanted:
        _, rows, at = forks
        success = pairs.strong.success[rows] * (rows * 0.618 % 1 >= tax)
        cost = at + 5 * np.maximum(pairs.strong_steps[rows] - at, 1)
        board.tables[forks.style].record(forks, Arm(success, cost))
    return sum(len(forks.rows) for forks in wanted)
