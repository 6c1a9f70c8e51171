"""`switchpoint shadow`: the decision model answers stored choices silently."""

import argparse
from typing import TYPE_CHECKING

from switchpoint.spending import add_spending_options, spend_and_report
from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.stages.shadow import Shadowed, ShadowPlan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spending_options(parser, "calls and cost", "tasks")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.project import Project
    from switchpoint.stages.shadow import plan_shadow, shadow

    project = Project.open(args.config)
    project.config.endpoint("decider")
    if args.dry_run:
        emit(args, plan_shadow(project, limit=args.limit), render_plan)
        return 0
    idle = not plan_shadow(project, limit=1).tasks
    return spend_and_report(shadow, project, args, render, idle=idle)


def render(result: "Shadowed") -> None:
    say(f"Shadowed {result.episodes:,} episodes for {cell(result.spent)}.")
    if result.pending:
        say(f"Tasks still pending: {result.pending:,}.")
    if not result.points:
        say("No decisions yet: they come from typed choices and tool calls in training episodes.")
        return
    columns = ("point", "LLM", "decisions", "no confidence", "accuracy", "LLM's accuracy")
    rows = [
        (p.point, p.arm, p.decisions, p.no_confidence, p.accuracy, p.llm_accuracy)
        for p in result.points
    ]
    table(columns, rows)


def render_plan(plan: "ShadowPlan") -> None:
    say(f"Dry run: {plan.episodes:,} episodes of {plan.tasks:,} tasks. Nothing was bought.")
    if plan.calls:
        cost = "" if plan.cost is None else f", for about {cell(plan.cost)}"
        say(f"They would take about {plan.calls:,} calls to the decision model{cost}.")
