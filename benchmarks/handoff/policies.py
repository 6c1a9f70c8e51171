"""The selected policy against the best learnable rule and every baseline, at equal cost.

python -m benchmarks.handoff.policies [--worlds paper tax] [--train 8000 300] [--repeats 100]

There are three deployments: `default` may neither restart nor defer steps, `restarts` may restart,
and `all` may do both. A baseline gets the best of its candidates on the test split itself, mixed at
random if that helps it to the selected policy's cost. So margins are, if anything, too small.
"""

import argparse
import sys
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from benchmarks.handoff.deferral import deferral_points, deferring, expected
from benchmarks.handoff.oracle import Oracle
from benchmarks.handoff.trial import Split, Trial
from benchmarks.handoff.worlds import WORLDS, World
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Arm
from switchpoint.fitting.sample import Flags
from switchpoint.fitting.selection import Goal
from switchpoint.schemas.policy import Candidate

DEV, TEST = 4000, 20_000
DISCRETE = ("cheap", "strong", "step", "stall")


def best_at(points: Floats, cost: float) -> float:
    """The best success that a random mix of two (cost, success) points has within this cost."""
    low, high = points[points[:, 0] <= cost, None], points[points[:, 0] > cost]
    share = (cost - low[..., 0]) / (high[:, 0] - low[..., 0])
    return float(
        np.max(low[..., 1] + share * (high[:, 1] - low[..., 1]), initial=low[..., 1].max())
    )


class Truth:
    """Candidates' results on a test split. Step deferral has its exact means on every task."""

    def __init__(self, test: Split, candidates: list[Candidate]) -> None:
        board, self.candidates = test.truth(), candidates
        for index in board.add(candidates):
            if not candidates[index].permanent:
                cost, success = expected(test.world, deferring(candidates[index].rule))
                board.record_live(index, np.arange(len(test.pairs)), Arm(success, cost))
        self.results = board.results(range(len(candidates)))
        self.success, self.cost = self.results.success.mean(axis=1), self.results.cost.mean(axis=1)

    def against(self, chosen: int, allowed: Flags) -> dict[str, float]:
        """One candidate against the best of the allowed that cost no more."""
        results = self.results
        leads = (
            results.success[allowed & (self.cost <= self.cost[chosen])] - results.success[chosen]
        )
        beyond_noise = leads.mean(axis=1) > 1.96 * results.sample.error(leads) + 1e-9
        return {
            "below the best single candidate": 100 * leads.mean(axis=1).max(initial=0),
            "% of repeats below one beyond noise": 100.0 * beyond_noise.any(),
        }


def one_repeat(world: World, oracle: Oracle, train: int, seed: int) -> tuple[dict[str, float], str]:
    rng = np.random.default_rng(seed)
    trial = Trial(Split(world, train, rng), Split(world, DEV, rng), Goal(world.budget))
    choices = {"default": trial.choose(restarts=False), "restarts": trial.choose()}
    test, free = Split(world, TEST, rng), choices["restarts"]
    selected = [*(choice.selected for choice in choices.values()), trial.choose_with_deferral(free)]
    near = np.abs(free.dev.cost.mean(axis=1) / world.budget - 1) < 0.1
    rivals = [
        c for c, close in zip(trial.candidates, near, strict=True) if close or c.family in DISCRETE
    ]
    truth = Truth(test, [*selected, *rivals, *trial.deferrals])
    permanent = np.array([c.permanent for c in truth.candidates])
    continues = np.array([c.style != "restart" for c in truth.candidates])
    deployments = {"default": permanent & continues, "restarts": permanent, "all": permanent | True}
    figures = {}
    for place, (name, allowed) in enumerate(deployments.items()):
        success, cost, restarts = truth.success[place], truth.cost[place], name != "default"
        found = {
            "success": 100 * success,
            "cost": cost,
            "below the best handoff": 100 * (oracle.one_style(cost, restarts) - success),
            "below it at the full budget": 100
            * (oracle.one_style(world.budget, restarts) - success),
            **truth.against(place, allowed),
        }
        if choice := choices.get(name):
            found["candidates"] = len(choice.dev.cost)
            found["forks as % of all live"] = 100 * choice.spent / choice.dev.cost.sum()
        if restarts:
            found["below a handoff of any style"] = 100 * (oracle.any_style(cost) - success)
            found["below a rule that lends steps"] = 100 * (oracle.any_control(cost) - success)
        figures |= {f"{name}: {figure}": value for figure, value in found.items()}
    figures["all: % of repeats that defer"] = 100.0 * (not selected[2].permanent)
    for name, points in _baselines(truth, len(selected), trial).items():
        for place, deployment in ((1, "restarts"), (2, "all")):  # as the baselines may restart
            margin = truth.success[place] - best_at(points, truth.cost[place])
            figures[f"{deployment}: margin over {name}"] = 100 * margin
    return figures, f"{trial.verdict(free, test).kind}: {_label(free.selected)}"


def _baselines(truth: Truth, first: int, trial: Trial) -> dict[str, Floats]:
    """Each family's (cost, success) points, after those of Cheap and Strong."""
    points = np.column_stack([truth.cost, truth.success])[first:]
    labels = np.array([_label(candidate) for candidate in truth.candidates[first:]])
    families = {label: points[labels == label] for label in set(labels) - {"cheap", "strong"}}
    families |= {"mix": points[:0], "deferral": deferral_points(trial.dev.world, trial.model)}
    return {name: np.vstack([points[:2], own]) for name, own in families.items()}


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
                print(f"  {figure:52}{np.mean(values):8.2f}{error:7.2f}{max(values):8.2f}")
            print("  verdicts and choices:", dict(Counter(said for _, said in runs)), flush=True)


if __name__ == "__main__":
    main()
