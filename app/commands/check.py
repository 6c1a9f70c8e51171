"""`switchpoint check`: probe the endpoints and the agent."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from switchpoint.cli import count
from switchpoint.terminal import cell, emit, say, table

if TYPE_CHECKING:
    from switchpoint.stages.check import Checked, CheckPlan

_STYLES = {"ok": "", "warn": "yellow", "fail": "bold red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="count the calls; buy nothing")
    parser.add_argument("--limit", type=count, metavar="N", help="agent steps an arm (default 3)")


def main(args: argparse.Namespace) -> int:
    import asyncio

    from switchpoint.stages.check import check, plan_check
    from switchpoint.stages.session import open_session

    async def probe() -> Checked:
        async with open_session(args.config, "check") as session:
            return await check(session, limit=args.limit)

    if args.dry_run:
        emit(args, plan_check(args.config, limit=args.limit), _render_plan)
        return 0
    with redirect_stdout(sys.stderr):  # what the agent prints
        result = asyncio.run(probe())
    emit(args, result, render)
    return 0 if result.ok else 1


def render(result: Checked) -> None:
    names = [f"{finding.subject}: {finding.probe}" for finding in result.findings]
    width = max(map(len, names))
    for name, finding in zip(names, result.findings, strict=True):
        say(f"{finding.status:<5} {name:<{width}}  {finding.detail}", _STYLES[finding.status])
        if finding.fix:
            say(f"{'':<{width + 8}}Fix: {finding.fix}")
    verdict = "Ready to run" if result.ok else "Not ready"
    say(f"\n{verdict}. The check spent {cell(result.spent)}.")


def _render_plan(plan: CheckPlan) -> None:
    say("Dry run: nothing was bought.")
    table(("endpoint", "calls"), plan.calls.items())
    say(f"One call each to Cheap and Strong has a prompt of {plan.long_prompt_words:,} words.")
