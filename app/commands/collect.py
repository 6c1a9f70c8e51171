"""`switchpoint collect`: paired rollouts."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from switchpoint.schemas.errors import UserError
from switchpoint.spending import add_spending_options, spend_and_report
from switchpoint.terminal import cell, emit, say, table, warn

if TYPE_CHECKING:
    from switchpoint.stages.collect import Collected
    from switchpoint.stages.project import Project
    from switchpoint.stages.projection import Projection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spending_options(parser, "calls, cost and hours", "pairs")
    add = parser.add_argument
    add("--retry", action="store_true", help="also take up episodes that were given up on")
    add("--yes", action="store_true", help="do not ask before paid episodes become stale")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.collect import collect, plan_collect
    from switchpoint.stages.project import Project
    from switchpoint.stages.projection import project_collect

    project = Project.open(args.config)
    if args.dry_run:
        emit(args, project_collect(project, limit=args.limit, retry=args.retry), render_projection)
        warn_of_obstacles(project, without=("teacher", "decider"))
        return 0
    confirm_stale(project, args)
    idle = not plan_collect(project, limit=1, retry=args.retry).pairs
    return spend_and_report(collect, project, args, render, idle=idle, retry=args.retry)


def warn_of_obstacles(project: Project, without: tuple[str, ...] = ()) -> None:
    """A dry run needs no key, but says what the real one would be refused for."""
    from switchpoint.stages.obstacles import obstacles

    roles = [role for role in project.config.endpoints if role not in without]
    for obstacle in obstacles(project.config, roles):
        warn(f"a real run would stop: {obstacle}")


def confirm_stale(project: Project, args: argparse.Namespace) -> None:
    """On a terminal, ask first. Without one, the collection warns and goes on."""
    from switchpoint.stages.collect import plan_collect

    if args.yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    if project.lake.exists() and (stale := plan_collect(project).stale):
        warn(stale)
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("nothing was bought or changed")


def render(result: Collected) -> None:
    say(f"Ran {result.episodes:,} episodes for {cell(result.spent)}.")
    if result.pending:
        say(f"Pairs still pending: {result.pending:,}.")
    render_ab(result.ab)
    for group in result.no_outcome:
        example = f" ({group.example})" if group.example else ""
        say(f"No outcome: {group.episodes:,} on {group.arm}, {group.reason}{example}")


def render_ab(ab: dict[str, int]) -> None:
    from switchpoint.stages.status import AB_MEANINGS

    total = sum(ab.values())
    rows = [(k, AB_MEANINGS[k], n, f"{n / total:4.0%}" if total else None) for k, n in ab.items()]
    table(("AB", "solved by", "pairs", "share"), rows)


def render_projection(plan: Projection) -> None:
    say(f"Dry run: {plan.pairs:,} pairs to work on, from {plan.tasks:,} tasks. Nothing was bought.")
    if plan.stale:
        warn(plan.stale)
    if not plan.pairs:
        return
    rows: list[tuple[object, ...]] = [
        (a.arm, a.episodes, a.calls, a.cost, _hours(a.hours), _basis(a.history)) for a in plan.arms
    ]
    rows.append(
        ("both", sum(plan.episodes.values()), plan.calls, plan.cost, _hours(plan.hours), "")
    )
    table(("arm", "episodes", "calls", "cost", "hours", "basis"), rows, "Projection")
    if any(arm.basis == "ceiling" and arm.episodes for arm in plan.arms):
        say("`switchpoint collect --limit 10` gives the projection something to go on.")
    if plan.labels:
        cost = f", for about {cell(plan.labels_cost)}" if plan.labels_cost else ""
        say(f"The teacher would then label about {plan.labels:,} new pairs{cost}.")
    if plan.cap is not None:
        days = f", so this takes about {plan.days} days" if plan.days and plan.days > 1 else ""
        say(f"The cap is {cell(plan.cap)} in 24 hours, with {cell(plan.cap_left)} left{days}.")


def _hours(hours: float | None) -> float | None:
    return None if hours is None else round(hours, 2)


def _basis(history: int) -> str:
    return f"mean of {history:,} episodes" if history else "at most: max_steps each"
