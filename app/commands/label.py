"""`switchpoint label`: teacher windows for the training AB=01 pairs."""

import argparse
from typing import TYPE_CHECKING

from switchpoint.spending import add_spending_options, spend_and_report
from switchpoint.terminal import cell, emit, say, warn

if TYPE_CHECKING:
    from switchpoint.stages.asking import Estimate
    from switchpoint.stages.label import Labelled, LabelPlan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spending_options(parser, "calls and cost", "pairs")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.label import label, plan_label, teacher_of
    from switchpoint.stages.project import Project

    project = Project.open(args.config)
    teacher_of(project)
    if args.dry_run:
        emit(args, plan_label(project, limit=args.limit), render_plan)
        return 0
    plan = plan_label(project, limit=1)
    return spend_and_report(label, project, args, render, idle=not (plan.pairs or plan.stale))


def render(result: "Labelled") -> None:
    say(f"The teacher labelled {result.labelled:,} pairs for {cell(result.spent)}.")
    counts = {
        **{
            "with a window" if status == "ok" else status: n for status, n in result.windows.items()
        },
        "with no checkpoint": result.no_checkpoint,
        "pending": result.pending,
    }
    parts = [f"{n:,} {name}" for name, n in counts.items() if n]
    say(f"Training AB=01 pairs: {', '.join(parts) or 'none'}.")


def render_plan(plan: "LabelPlan") -> None:
    say(f"Dry run: {describe_estimate(plan)}. Nothing was bought.")
    if plan.stale:
        warn(f"the teacher or its prompt changed, so {plan.stale:,} windows would be replaced")


def describe_estimate(plan: "Estimate") -> str:
    cost = f", for about {cell(plan.cost)}" if plan.cost else ""
    tokens = f", about {plan.input_tokens:,} tokens to read" if plan.pairs else ""
    return f"{plan.pairs:,} pairs to ask the teacher about{tokens}{cost}"
