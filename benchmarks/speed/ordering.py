"""What the order of episodes can gain when lengths vary: python benchmarks/speed/ordering.py

A simulation with no overhead. In each round every arm makes one call in each of its slots. A run's
share is its calls over what its rounds had room for.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import mean

from switchpoint.terminal import table

TASKS, SLOTS, SEEDS = 2048, 128, range(1, 11)


@dataclass
class Arm:
    lengths: list[int]
    waiting: list[int]
    open: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.steps = [0] * len(self.lengths)

    def done(self, task: int) -> bool:
        return self.steps[task] == self.lengths[task]


@dataclass(frozen=True)
class Order:
    """The waiting task of least `rank` starts next, and the open one with fewest steps calls."""

    rank: Callable[[int, Arm, Arm], float] | None = None  # of a task, this arm and the other
    open_a_slot: int = 1
    opposite: bool = False  # the second arm begins at the far end


def _seen(task: int, own: Arm, other: Arm) -> float:
    """Tasks that neither arm has begun, then by the other's steps; ten more if it is running."""
    steps = other.steps[task]
    return -(steps + 10 * (not other.done(task))) if steps else -math.inf


ORDERS = {
    "as given": Order(),
    "twice as many episodes open": Order(open_a_slot=2),
    "every episode open": Order(open_a_slot=TASKS),
    "arms from opposite ends, then the other's longest first": Order(_seen, opposite=True),
    "longest first, by an earlier run as alike as the arms": Order(
        lambda task, own, other: -other.lengths[task]
    ),
    "longest first, lengths known": Order(lambda task, own, other: -own.lengths[task]),
}


def varied(tasks: int, seed: int = 1) -> list[int]:
    draw = random.Random(seed).lognormvariate
    return [_steps(draw(1.8, 1)) for _ in range(tasks)]


def _steps(drawn: float) -> int:
    return min(1 + int(drawn), 100)


def loosely_related(seed: int) -> tuple[list[int], list[int]]:
    """Two arms' lengths, each distributed as `varied`, whose logarithms correlate by 0.5."""
    draw = random.Random(seed).gauss
    shared = [draw() for _ in range(TASKS)]
    cheap, strong = (
        [_steps(math.exp(1.8 + (z + draw()) / math.sqrt(2))) for z in shared] for _ in range(2)
    )
    return cheap, strong


def simulate(
    cheap: list[int], strong: list[int], slots: int, order: Order = ORDERS["as given"]
) -> tuple[float, float]:
    """The run's share, and the largest share of the tasks that were half a pair at one time."""
    tasks = list(range(len(cheap)))
    arms = Arm(cheap, tasks.copy()), Arm(strong, tasks[:: -1 if order.opposite else 1])
    rounds, halves, most = 0, set(), 0
    while any(arm.waiting or arm.open for arm in arms):
        for arm, other in (arms, arms[::-1]):
            _admit(arm, other, slots, order)
        for arm in arms:
            for task in sorted(arm.open, key=arm.steps.__getitem__)[:slots]:
                arm.steps[task] += 1
            halves ^= set(filter(arm.done, arm.open))
            arm.open = [task for task in arm.open if not arm.done(task)]
        rounds, most = rounds + 1, max(most, len(halves))
    return (sum(cheap) + sum(strong)) / (2 * slots * rounds), most / len(tasks)


def _admit(arm: Arm, other: Arm, slots: int, order: Order) -> None:
    if order.rank:
        arm.waiting.sort(key=lambda task: order.rank(task, arm, other))
    room = slots * order.open_a_slot - len(arm.open)
    arm.open += arm.waiting[:room]
    del arm.waiting[:room]


def main() -> None:
    equal = [(lengths := varied(TASKS, seed), lengths) for seed in SEEDS]
    loose = [loosely_related(seed) for seed in SEEDS]
    rows = []
    for name, order in ORDERS.items():
        alike, unlike = ([simulate(*arms, SLOTS, order) for arms in w] for w in (equal, loose))
        shares = [mean(share for share, _ in runs) for runs in (alike, unlike)]
        rows.append([name, alike[0][0], *shares, mean(halves for _, halves in unlike)])
    columns = ["order", "benchmark's lengths", "equal arms", "loosely related", "half pairs, loose"]
    table(columns, rows, f"Simulated share of the allowed rate; means are of {len(SEEDS)} draws")


if __name__ == "__main__":
    main()
