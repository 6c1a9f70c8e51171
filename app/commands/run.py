"""`switchpoint run`: every stage in turn."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

from switchpoint.commands import collect
from switchpoint.schemas.errors import UserError
from switchpoint.spending import spend_and_report
from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.flows.pipeline import Ran
    from switchpoint.stages.project import Project

add_arguments = collect.add_arguments


def main(args: argparse.Namespace) -> int:
    from switchpoint.flows.pipeline import run
    from switchpoint.stages.project import Project

    project = Project.open(args.config)
    if args.dry_run:
        emit(args, _plans(project, args.limit, args.retry), _render_plans)
        collect.warn_of_obstacles(project)
        return 0
    if project.config.agent:
        collect.confirm_stale(project, args)
    if args.json or sys.stderr.isatty():  # there, the progress bar has the screen
        return spend_and_report(run, project, args, render, retry=args.retry)
    to_log = partial(_log_stage, sys.stdout)
    return spend_and_report(run, project, args, _summarise, retry=args.retry, on_result=to_log)


def render(ran: Ran) -> None:
    for stage, result in ran.results.items():
        _render_stage(stage, result)
    _summarise(ran)


def _render_stage(stage: str, result: Any) -> None:
    from switchpoint.flows.pipeline import BACKLOG

    say(f"\n== {stage}", "bold")
    _command("label" if stage == BACKLOG else stage).render(result)


def _log_stage(log: TextIO, stage: str, result: Any) -> None:
    """Write a stage's result as soon as it ends. A reader that has gone stops no stage."""
    with redirect_stdout(io.StringIO()) as text:
        _render_stage(stage, result)
    with suppress(OSError):
        print(text.getvalue(), end="", file=log, flush=True)


def _summarise(ran: Ran) -> None:
    say("\n== summary", "bold")
    rows = [(row.stage, row.status, row.seconds, row.spent) for row in ran.stages]
    table(("stage", "status", "seconds", "spent"), rows)
    say(f"This run spent {cell(ran.spent)}.")


def _command(stage: str) -> Any:
    return importlib.import_module(f"switchpoint.commands.{stage}")


def _plans(project: Project, limit: int | None, retry: bool) -> dict[str, Any]:
    """Each spending stage's plan. The later ones know only the pairs that are stored now."""
    from switchpoint.flows.pipeline import stages_of
    from switchpoint.stages.projection import project_collect

    stages, plans = stages_of(project), dict[str, Any]()
    if "collect" in stages:
        plans["collect"] = project_collect(project, limit=limit, retry=retry)
        if plans["collect"].stale or not project.setup().cheap_version:
            return plans
    for stage in ("label", "shadow", "evaluate"):
        if stage in stages:
            planner = getattr(
                importlib.import_module(f"switchpoint.stages.{stage}"), f"plan_{stage}"
            )
            try:
                plans[stage] = planner(project, limit=limit)
            except UserError as error:
                plans[stage] = str(error)
    return plans


def _render_plans(plans: dict[str, Any]) -> None:
    for stage, plan in plans.items():
        if stage == "collect":
            collect.render_projection(plan)
            continue
        say(f"\n== {stage}, on the pairs stored so far", "bold")
        if isinstance(plan, str):
            say(plan)
        else:
            _command(stage).render_plan(plan)
    if (pending := plans.get("collect")) and pending.pairs:
        say(f"\nEvaluating the pending pairs comes on top: {_forks(pending.forks_cost)}.", "bold")


def _forks(cost: float | None) -> str:
    if cost is None:
        return "forks often cost more than the pairs, and none are stored to project from"
    return f"about {cell(cost)}, at what forks and live runs have cost a pair so far"
