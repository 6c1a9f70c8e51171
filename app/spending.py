"""What the commands that spend have in common."""

import argparse
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from switchpoint.cli import count
from switchpoint.terminal import emit, warn

if TYPE_CHECKING:
    from switchpoint.schemas.errors import HaltKind
    from switchpoint.stages.project import Project


def add_spending_options(parser: argparse.ArgumentParser, estimate: str, units: str) -> None:
    """Add --dry-run, which gives the `estimate`; --limit, which counts `units`; and --until."""
    add = parser.add_argument
    add("--dry-run", action="store_true", help=f"estimate {estimate}; buy nothing")
    add("--limit", type=count, metavar="N", help=f"work on at most N {units}")
    add("--until", metavar="TIME", help="be done by this local time, such as 07:00")


def spend_and_report(
    stage: Callable[..., Awaitable[Any]],
    project: "Project",
    args: argparse.Namespace,
    render: Callable[[Any], None],
    *,
    idle: bool = False,
    **options: Any,
) -> int:
    """Run the stage as a flow, print its result and why it stopped, and give the exit status.

    An `idle` stage, whose plan has nothing to buy, needs no flow. But opening the lake can bring
    out work that the plan could not see, as from the journal of a run that was killed.
    """
    from switchpoint.flows.spending import exit_status, spend, without_flow
    from switchpoint.flows.stopping import deadline

    if args.until:
        deadline(args.until, datetime.now(UTC))  # a wrong one is refused on an idle day too
    result = without_flow(stage, project, limit=0, **options) if idle else None
    if result is None or result.pending:
        result = spend(stage, project, args.until, limit=args.limit, **options)
    emit(args, result, render)
    report_halt(result.halt, result.halt_kind)
    return exit_status(result.halt_kind)


def report_halt(halt: str | None, kind: "HaltKind | None") -> None:
    if halt:
        warn(halt, "note" if kind in ("cap", "until", "signal") else "error")
