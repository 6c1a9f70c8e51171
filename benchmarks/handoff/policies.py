"""The selected policy against the best learnable rule and every baseline, at equal cost.

python -m benchmarks.handoff.policies [--worlds paper tax] [--train 8000 300] [--repeats 100]

A baseline gets the best of its candidates on the test split itself, mixed at random if that helps
it to the selected policy's cost. So margins are, if anything, too small.
"""

import argparse
import sys
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from benchmarks.handoff.deferral import deferral_points, deferring, expected
from benchmarks.handoff.oracle import Oracle
from benchmarks.handoff.trial import Choice, Split, Trial
from benchmarks.handoff.worlds import WORLDS, World
from switchpoint.fitting.board import Results
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.selection import Goal
from switchpoint.schemas.policy import Candidate, Scored

DEV, TEST = 4000, 20_000
DISCRETE = ("cheap", "strong", "step", "stall")


def best_at(points: Floats, cost: float) -> float:
    """The best success that a random mix of two (cost, success) points has within this cost."""
    low, high = points[points[:, 0] <= cost, None], points[points[:, 0] > cost]
    share = (cost - low[..., 0]) / (high[:, 0] - low[..., 0])
    return float(
        np.max(low[..., 1] + share * (high[:, 1] - low[..., 1]), initial=low[..., 1].max())
    )


def one_repeat(world: World, oracle: Oracle, train: int, seed: int) -> tuple[dict[str, float], str]:
    rng = np.random.default_rng(seed)
    trial = Trial(Split(world, train, rng), Split(world, DEV, rng), Goal(world.budget))
    choice, kept, test = trial.choose(), trial.choose(restarts=False), Split(world, TEST, rng)
    near = np.abs(choice.dev.cost.mean(axis=1) / world.budget - 1) < 0.1
    rivals = [
        c for c, close in zip(trial.candidates, near, strict=True) if close or c.family in DISCRETE
    ]
    board = test.truth()
    results = board.results(board.add([choice.selected, kept.selected, *rivals]))
    success, cost = results.success.mean(axis=1), results.cost.mean(axis=1)
    figures = {
        "success": 100 * success[0],
        "cost": cost[0],
        "below the best rule": 100 * (oracle.one_style(cost[0]) - success[0]),
        "below the best rule of any styles": 100 * (oracle.any_style(cost[0]) - success[0]),
        "below the best rule at the full budget": 100
        * (oracle.one_style(world.budget) - success[0]),
        **_against_single_candidates(results),
        **_fork_costs(choice, ""),
        "no restarts: success": 100 * success[1],
        "no restarts: below the best rule": 100 * (oracle.one_style(cost[1], False) - success[1]),
        **_fork_costs(kept, "no restarts: "),
    }
    figures |= _with_deferral(trial, choice, test, oracle)
    points = np.column_stack([cost, success])[2:]
    families = {"mix": points[:0], "step deferral": deferral_points(world, trial.model)}
    labels = np.array([_label(candidate) for candidate in rivals])
    families |= {
        label: points[labels == label] for label in set(labels) - {"mix", "cheap", "strong"}
    }
    for name, own in families.items():
        rival = best_at(np.vstack([points[:2], own]), cost[0])
        figures[f"margin over {name}"] = 100 * (success[0] - rival)
    return figures, f"{trial.verdict(choice, test).kind}: {_label(choice.selected)}"


def _with_deferral(trial: Trial, choice: Choice, test: Split, oracle: Oracle) -> dict[str, float]:
    selected = trial.choose_with_deferral(choice)
    if isinstance(selected.rule, Scored) and not selected.permanent:
        cost, success = expected(test.world, deferring(selected.rule))
    else:
        board = test.truth()
        results = board.results(board.add([selected]))
        cost, success = results.cost.mean(), results.success.mean()
    return {
        "with deferral: % of repeats selecting it": 100.0 * (not selected.permanent),
        "with deferral: success": 100 * success,
        "with deferral: cost": cost,
        "with deferral: below the best rule": 100 * (oracle.any_control(cost) - success),
    }


def _against_single_candidates(results: Results) -> dict[str, float]:
    """The first candidate against the best of the others that cost no more."""
    cost = results.cost.mean(axis=1)
    leads = results.success[cost <= cost[0]] - results.success[0]
    beyond_noise = leads.mean(axis=1) > 1.96 * results.sample.error(leads) + 1e-9
    return {
        "below the best single candidate": 100 * leads.mean(axis=1).max(),
        "% of repeats below one beyond noise": 100.0 * beyond_noise.any(),
    }


def _fork_costs(choice: Choice, prefix: str) -> dict[str, float]:
    return {
        f"{prefix}candidates": len(choice.dev.cost),
        f"{prefix}forks as % of all live": 100 * choice.spent / choice.dev.cost.sum(),
    }


def _label(candidate: Candidate) -> str:
    restarts = candidate.style == "restart" and candidate.family in ("tacit", "stopping")
    return candidate.family + " with restart" * restarts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--train", nargs="+", type=int, default=[8000, 300])
    parser.add_argument("--repeats", type=int, default=100)
    args = parser.parse_args()
    for name in args.worlds:
        world, oracle = WORLDS[name], Oracle(WORLDS[name])
        for train in args.train:
            runs = []
            with suppress(KeyboardInterrupt):  # Ctrl-C reports the repeats so far, and moves on
                for seed in range(args.repeats):
                    runs.append(one_repeat(world, oracle, train, seed))
                    print(f"\r{name}: {len(runs)} repeats", end="", file=sys.stderr)
            figures = defaultdict(list)
            for found, _ in runs:
                for figure, value in found.items():
                    figures[figure].append(value)
            print(f"\n{name}, {train:,} training tasks, {len(runs)} repeats: mean, error, largest")
            for figure, values in sorted(figures.items()):
                error = np.std(values) / np.sqrt(len(values))
                print(f"  {figure:42}{np.mean(values):8.2f}{error:7.2f}{max(values):8.2f}")
            print("  verdicts and choices:", dict(Counter(said for _, said in runs)), flush=True)


if __name__ == "__main__":
    main()
