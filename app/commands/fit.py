"""`switchpoint fit`: fit the handoff model to a snapshot, or to a file of records."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from switchpoint import terminal

if TYPE_CHECKING:
    from switchpoint.stages.fit import Fitted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group().add_argument
    source("--snapshot", metavar="ID", help="fit this training set instead of the current one")
    source("--records", metavar="FILE", help="fit a Parquet or CSV file; needs no config")
    parser.add_argument("--out", metavar="FILE", type=Path, help="write the model here too")
    penalty = parser.add_mutually_exclusive_group().add_argument
    penalty("--penalty", metavar="X", type=float, help="times ½‖standardised slopes‖² (default 1)")
    penalty("--no-penalty", dest="penalty", action="store_const", const=0.0, help="--penalty 0")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.fit import Fitted, dumps, fit, fit_file

    if args.records:
        penalty = 1.0 if args.penalty is None else args.penalty
        result = Fitted(model=fit_file(args.records, penalty=penalty))
    else:
        result = fit(args.config, snapshot=args.snapshot, penalty=args.penalty)
    if result.model and args.out:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_bytes(dumps(result.model))
    if args.json:
        terminal.print_json(result.model or result)
    else:
        render(result)
    return 0


def render(result: "Fitted") -> None:
    if (model := result.model) is None:
        terminal.say(f"Nothing to fit. {result.missing}")
        return
    errors = model.standard_errors
    weights = [(name, w, errors.w[name]) for name, w in model.w.items()]
    weights.sort(key=lambda row: -row[1])
    terminal.table(["diagnostic", "weight w", "std. error"], weights, "Handoff model")
    terminal.say()
    terminal.table(
        ["task feature", "γ (Strong succeeds)", "std. error", "β (log threshold)", "std. error"],
        [(n, g, errors.gamma[n], model.beta[n], errors.beta[n]) for n, g in model.gamma.items()],
    )
    terminal.say(f"s = {model.s:.4g}" + (f" (std. error {errors.s:.2g})" if errors.s else ""))
    if (report := model.convergence) is not None:
        terminal.say(
            f"{'Converged' if report.converged else 'Did not converge'} in {report.iterations} "
            f"steps; {report.starts_agreeing} of {report.starts} starts agree. Log-likelihood "
            f"{model.log_likelihood:,.2f} on {sum(model.records.values()):,} records"
            + (f" of snapshot {model.snapshot}." if model.snapshot else ".")
        )
