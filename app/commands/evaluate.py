"""`switchpoint evaluate`: measure handoffs, choose a policy and give a verdict."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from switchpoint import terminal
from switchpoint.schemas.errors import UserError
from switchpoint.spending import add_spending_options

if TYPE_CHECKING:
    from switchpoint.schemas.evaluation import Evaluated, EvaluationPlan
    from switchpoint.stages.project import Project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spending_options(parser, "the most that it would buy", "forks and live runs")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the policy here")


def main(args: argparse.Namespace) -> int:
    from switchpoint.flows.spending import exit_status
    from switchpoint.schemas.policy import POLICY_NAME
    from switchpoint.stages.evaluate import plan_evaluate
    from switchpoint.stages.project import Project

    project = Project.open(args.config)
    if args.dry_run:
        terminal.emit(args, plan_evaluate(project, limit=args.limit), render_plan)
        return 0
    if args.out:  # a place that cannot be written shows before anything is bought
        if args.out.is_dir():
            raise UserError(f"--out {args.out} is a folder; name a file")
        args.out.parent.mkdir(parents=True, exist_ok=True)
    result = _evaluate(project, args.limit, args.until)
    terminal.emit(args, result, render)
    if args.out and result.selected:
        args.out.write_bytes(project.lake.read(POLICY_NAME) or b"")
    return exit_status(result.halt_kind)


def render(result: "Evaluated") -> None:
    from switchpoint.verdict_screen import show

    show(result)


def _evaluate(project: "Project", limit: int | None, until: str | None) -> "Evaluated":
    from switchpoint.flows.spending import spend, without_flow
    from switchpoint.stages.evaluate import can_run, evaluate

    setup = project.setup()
    if setup.cheap_version and can_run(project, setup):
        return spend(evaluate, project, until, limit=limit)
    return without_flow(evaluate, project)


def render_plan(plan: "EvaluationPlan") -> None:
    if not plan.live_runs and not any(plan.forks.values()):
        terminal.say("There is nothing to buy.")
    else:
        forks = ", ".join(f"{number:,} on {split}" for split, number in plan.forks.items())
        terminal.say(
            f"To compare {plan.candidates:,} candidates, up to about these forks: {forks}."
        )
        if plan.live_runs:
            terminal.say(f"Live runs: {plan.live_runs:,}.")
        terminal.say(
            f"Estimated cost: up to {terminal.cell(plan.cost)}. It is usually far less, as "
            "nothing is bought for a candidate once it cannot win."
        )
    for note in plan.notes:
        terminal.say(note)
