"""The paper's checks of TACIT itself. `benchmarks/fit.py recovery` is the third.

python -m benchmarks.handoff.tacit noise        the error of q with noisy windows and outcomes
python -m benchmarks.handoff.tacit ablations    success at cost 16 with less evidence
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.handoff.trial import COLUMNS, Split
from benchmarks.handoff.worlds import PAPER, SIGNALS
from switchpoint.fitting.candidates import tacit_dial
from switchpoint.fitting.curves import threshold_curve
from switchpoint.fitting.likelihood import Records
from switchpoint.fitting.naming import fit_model
from switchpoint.fitting.pairs import first_reaching
from switchpoint.fitting.synthetic import Draw, draw, example_parameters
from switchpoint.fitting.tacit import fit_tacit

NOISE = {
    "clean": (0.0, 0.0),
    "20% of windows moved a step": (0.2, 0.0),
    "5% of Strong's outcomes flipped": (0.0, 0.05),
}


def with_noise(data: Draw, moved: float, flipped: float, rng: np.random.Generator) -> Records:
    """A false success of Strong has no window, so it counts over the whole episode."""
    records, total = data.records, np.pad(data.cumulative, ((0, 0), (1, 0), (0, 0)))
    rows, last = np.arange(len(records)), total.shape[1] - 1
    blocks = (total[:, :-1:2] == records.lower[:, None]) & (
        total[:, 2::2] == records.upper[:, None]
    )
    shift = rng.choice([-1, 0, 1], len(rows), p=[moved / 2, 1 - moved, moved / 2])
    before = 2 * blocks.all(axis=2).argmax(axis=1) + shift
    windowed, flips = (records.kind == "interval")[:, None], rng.random(len(rows)) < flipped
    lower = np.where(windowed, total[rows, before.clip(0, last)], records.lower)
    upper = np.where(windowed, total[rows, (before + 2).clip(0, last)], total[:, last])
    kind = np.where(flips, np.where(records.kind == "cure", "interval", "cure"), records.kind)
    return Records.of(kind, records.x, lower, upper)


def noise(repeats: int) -> dict[str, list[float]]:
    """On 4,000 records drawn from the model itself."""
    rng, truth, errors = np.random.default_rng(0), example_parameters(), defaultdict(list)
    held_out = draw(truth, 2000, rng)
    for _ in range(repeats):
        data = draw(truth, 4000, rng)
        for name, (moved, flipped) in NOISE.items():
            fitted = fit_tacit(with_noise(data, moved, flipped, rng)).parameters
            errors[name].append(held_out.error_of_q(fitted, truth))
    return errors


def ablations(repeats: int) -> dict[str, list[float]]:
    """Raw handoffs, with α set on the development split to the budget."""
    found = defaultdict(list)
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        records = Split(PAPER, 8000, rng).records()
        dev, test = (Split(PAPER, size, rng).truth() for size in (4000, 20_000))
        clock = replace(records, lower=records.lower[:, -1:], upper=records.upper[:, -1:])
        every = [*SIGNALS, "elapsed"]
        models = {
            "features and risk": fit_model(records, COLUMNS, every),
            "features alone": fit_model(clock, COLUMNS, ["elapsed"]),
            "risk alone": fit_model(replace(records, x=records.x[:, :0]), (), every),
        }
        for name, model in models.items():
            dial, table = tacit_dial(model), test.tables["raw"]
            curve = threshold_curve(dial.peaks(dev.pairs), dev.pairs, dev.tables["raw"])
            alpha = curve.setting[np.abs(curve.cost - PAPER.budget).argmin()]
            cells = np.arange(len(test.pairs)), first_reaching(dial.peaks(test.pairs), alpha)
            found[f"{name}: success"].append(table.success[cells].mean())
            found[f"{name}: cost"].append(table.cost[cells].mean())
    return found


def main() -> None:
    experiments = {"noise": noise, "ablations": ablations}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--repeats", type=int, default=100)
    args = parser.parse_args()
    for name, values in experiments[args.experiment](args.repeats).items():
        print(f"{name:36}{np.mean(values):8.4f} ± {np.std(values) / np.sqrt(len(values)):.4f}")


if __name__ == "__main__":
    main()
