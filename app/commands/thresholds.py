"""`switchpoint thresholds`: a confidence threshold for each decision point."""

import argparse
from typing import TYPE_CHECKING

from switchpoint import terminal
from switchpoint.schemas.errors import UserError

if TYPE_CHECKING:
    from switchpoint.schemas.thresholds import Thresholds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rule", choices=["safe", "paper"], help="default: the config's, or safe")
    parser.add_argument("--decisions", metavar="FILE", help="fit this file; needs no config")
    parser.add_argument("--saving", type=float, metavar="ΔC", help="the price of a saved call")
    parser.add_argument("--error-cost", type=float, metavar="V", help="the cost of a wrong choice")
    parser.add_argument("--arm", choices=["cheap", "strong"], help="the LLM that would else decide")
    parser.add_argument(
        "--details", action="store_true", help="with --decisions --json: reasons and bins too"
    )


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.thresholds import fit_decisions, thresholds

    amounts = {"saving": args.saving, "error_cost": args.error_cost}
    if args.decisions is None:
        result = thresholds(args.config, rule=args.rule, **amounts)
        result.points = [point for point in result.points if args.arm in (None, point.llm)]
    elif None in amounts.values():
        raise UserError("--decisions needs --saving and --error-cost")
    else:
        result = fit_decisions(args.decisions, rule=args.rule or "safe", arm=args.arm, **amounts)
    if args.json and args.decisions and not args.details:
        terminal.print_json({point.point: point.threshold for point in result.points})
    else:
        terminal.emit(args, result, render)
    return 0


def render(result: "Thresholds") -> None:
    if not result.points:
        terminal.say(
            "No decisions yet: `switchpoint shadow` makes them from the typed choices and tool "
            "calls in training episodes."
        )
        return
    columns = ["point", "LLM", "decisions", "ΔC", "V", "threshold", "takes", "saves a task (est.)"]
    rows = [
        [
            *(p.point, p.llm, p.decisions, p.saving, p.error_cost),
            "LLM decides" if p.threshold is None else f"{p.threshold:.9g}",
            None if p.threshold is None else f"{p.coverage:.0%}",
            p.saving_per_task,
        ]
        for p in result.points
    ]
    terminal.table(columns, rows, f"Thresholds by the {result.rule} rule")
    terminal.say()
    for point in result.points:
        terminal.say(f"{point.point}{f' ({point.llm})' if point.llm else ''}: {point.reason}")
