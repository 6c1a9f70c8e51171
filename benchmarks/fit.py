"""The fitter on data drawn from the model itself.

python benchmarks/fit.py recovery    the error of q from 500 to 8,000 records
python benchmarks/fit.py speed       the joint fit beside lifelines (needs `pip install lifelines`)
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from switchpoint.fitting.synthetic import draw, example_parameters
from switchpoint.fitting.tacit import fit_tacit

TRUTH = example_parameters(features=12, diagnostics=5)


def recovery(repeats: int) -> None:
    rng = np.random.default_rng(0)
    held_out = draw(TRUTH, 5000, rng)
    print("records  converged  RMSE of q  against n/4  95% intervals covering the truth")
    errors: dict[int, float] = {}
    for n in (500, 1000, 2000, 4000, 8000):
        fits = [fit_tacit(draw(TRUTH, n, rng).records) for _ in range(repeats)]
        errors[n] = statistics.mean(held_out.error_of_q(fit.parameters, TRUTH) for fit in fits)
        misses = np.hstack(
            [
                (getattr(fit.parameters, name) - getattr(TRUTH, name)) / getattr(fit.errors, name)
                for fit in fits
                for name in ("w", "gamma", "beta", "s")
            ]
        )
        covered = np.mean(np.abs(misses[np.isfinite(misses)]) < 1.96)
        converged = sum(fit.convergence.converged for fit in fits)
        ratio = f"{errors[n] / errors[n // 4]:.2f}" if n // 4 in errors else ""
        print(f"{n:7}  {converged:5}/{repeats}  {errors[n]:9.4f}  {ratio:>11}  {covered:.1%}")


def speed(rounds: int = 5) -> None:
    """lifelines gets the true w and the B=1 records; we also fit w and γ, from three starts."""
    import pandas as pd
    from lifelines import LogNormalAFTFitter

    records = draw(TRUTH, 8000, np.random.default_rng(0)).records
    timed = records.take(records.timed)
    frame = pd.DataFrame(timed.x).add_prefix("x")
    frame["low"] = np.maximum(timed.lower @ TRUTH.w, 1e-9)
    frame["high"] = np.where(timed.kind == "interval", timed.upper @ TRUTH.w, np.inf)
    peer = LogNormalAFTFitter()
    times = [
        (
            seconds(lambda: fit_tacit(records)),
            seconds(lambda: peer.fit_interval_censoring(frame, "low", "high")),
        )
        for _ in range(rounds)
    ]
    ours, theirs = np.median(times, axis=0)
    their_s = np.exp(peer.params_["sigma_"]["Intercept"])
    print(f"switchpoint {ours:.3f} s, s = {fit_tacit(records).parameters.s:.4f}")
    print(f"lifelines   {theirs:.3f} s, s = {their_s:.4f}")
    print(f"ratio       {ours / theirs:.3f} (medians of {rounds} alternating rounds)")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["recovery", "speed"])
    parser.add_argument("--repeats", type=int, default=300)
    args = parser.parse_args()
    if args.which == "speed":
        speed()
    else:
        recovery(args.repeats)
