"""Whether the verdict and its intervals can be trusted.

python -m benchmarks.handoff.verdicts no-pay      verdicts where routing cannot pay
python -m benchmarks.handoff.verdicts coverage    how often the 95% intervals hold the truth
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks.handoff.trial import Split, Trial
from benchmarks.handoff.worlds import NO_PAY, PAPER, TOKENS, World
from switchpoint.fitting.selection import Goal, over_mix
from switchpoint.schemas.policy import Candidate

GROUP = 4
"""Tasks that share their difficulty, so that the bootstrap must resample whole groups."""


def no_pay(repeats: int) -> None:
    """`policies` has the verdicts for the full sizes under a budget."""
    small = (300, 150, 150)
    for sizes, budget in (((8000, 4000, 20_000), None), (small, None), (small, NO_PAY.budget)):
        said: Counter[str] = Counter()
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            train, dev, test = (Split(NO_PAY, size, rng) for size in sizes)
            trial = Trial(train, dev, Goal(budget))
            said[trial.verdict(trial.choose(), test).kind] += 1
        print(f"{sizes} tasks, budget {budget}: {dict(said)}", flush=True)


def coverage(repeats: int) -> None:
    """The test split has no part in the choice, so one policy meets many fresh test splits."""
    rng = np.random.default_rng(0)
    for world, restarts in ((PAPER, False), (TOKENS, True)):
        trial = Trial(Split(world, 8000, rng), Split(world, 4000, rng), Goal(world.budget))
        policy = trial.choose(restarts).selected
        truth = _truth(world, policy, rng)
        for tasks in (200, 1000):
            covered = dict.fromkeys(truth, 0)
            for _ in range(repeats):
                scored = Split(world, tasks, rng, GROUP).scored(policy)
                for name, value in truth.items():
                    covered[name] += (
                        getattr(scored, name).low <= value <= getattr(scored, name).high
                    )
            shares = ", ".join(f"{name} {count / repeats:.1%}" for name, count in covered.items())
            print(f"{world.name}, {policy.name}, {tasks:,} test tasks: {shares}", flush=True)


def _truth(world: World, policy: Candidate, rng: np.random.Generator) -> dict[str, float]:
    """From a million tasks."""
    means = []
    for _ in range(20):
        board = Split(world, 50_000, rng).truth()
        results = board.results(board.add([policy]))
        measures = {
            "success": results.success,
            "cost": results.cost,
            "versus_strong": results.success - results.strong.success,
            "versus_cheap": results.success - results.cheap.success,
            "versus_mix": over_mix(results),
            "saving": results.strong.cost - results.cost,
        }
        means.append([values.mean() for values in measures.values()])
    return dict(zip(measures, np.mean(means, axis=0), strict=True))


def main() -> None:
    experiments = {"no-pay": (no_pay, 100), "coverage": (coverage, 2000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--repeats", type=int)
    args = parser.parse_args()
    run, repeats = experiments[args.experiment]
    run(args.repeats or repeats)


if __name__ == "__main__":
    main()
