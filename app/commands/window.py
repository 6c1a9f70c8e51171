"""`switchpoint window`: correct windows and outcomes."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from switchpoint.cli import add_common_options, count
from switchpoint.schemas.errors import UserError
from switchpoint.terminal import emit, say, table

if TYPE_CHECKING:
    from switchpoint.labeling.corrections import Correction
    from switchpoint.schemas.jsontext import Json
    from switchpoint.stages.corrections import Corrected

ACTIONS = {
    "set": "set a window to the checkpoints A to B",
    "reject": "drop a window; the pair then counts over its whole episode",
    "undo": "go back to the teacher's window",
    "outcome": "correct an episode's outcome",
    "apply": "store the corrections in a CSV, JSONL or Parquet file",
    "log": "list the corrections made so far",
}
_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="verb", metavar="ACTION", required=True)
    for name, summary in ACTIONS.items():
        sub = commands.add_parser(name, help=summary, description=summary)
        add_common_options(sub)
        add = sub.add_argument
        if name == "log":
            add("task_id", metavar="TASK", nargs="?")
            continue
        if name == "apply":
            add("file", type=Path, help="columns: task_id, and a and b or action; see the manual")
        else:
            add("task_id", metavar="TASK")
            add("--why", help="your reason, kept with the correction")
            add("--repeat", type=count, metavar="N", help="needed where a task has several")
        if name == "set":
            add("a", metavar="A", type=count, help="the first checkpoint")
            add("b", metavar="B", type=count, help="the last checkpoint")
        if name == "outcome":
            add("arm", choices=("cheap", "strong"))
            add("action", choices=("success", "failure", "exclude", "undo"))
        add("--author", "--by", metavar="NAME", help="default: your login name")
        add("--dry-run", action="store_true", help="check it; store nothing")


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.corrections import correct, history

    if args.verb == "log":
        emit(args, history(args.config, args.task_id), render_log)
        return 0
    wanted = args.file if args.verb == "apply" else _correction(args)
    emit(args, correct(wanted, args.config, author=args.author, dry_run=args.dry_run), render)
    return 0


def _correction(args: argparse.Namespace) -> Correction:
    from switchpoint.labeling.corrections import Correction, cause_of

    given = {name: value for name, value in vars(args).items() if name in Correction.model_fields}
    try:
        return Correction(**{"action": args.verb} | given)
    except ValueError as error:
        raise UserError(cause_of(error)) from None


def render(result: Corrected) -> None:
    for change in result.stored[:_LISTED]:
        repeat = f" (repeat {change.repeat})" if change.repeat else ""
        say(f"{change.task_id}{repeat}: {describe(change.model_dump())}")
    unchanged = f"; {result.unchanged:,} change nothing" if result.unchanged else ""
    verb = "Dry run, corrections to store" if result.dry_run else "Corrections stored"
    say(f"{verb}: {len(result.stored):,}{unchanged}.")
    for note in result.notes:
        say(note)
    if result.stored and not result.dry_run:
        say("`switchpoint records`, then `switchpoint fit`, take them up at no cost.")


def describe(change: Json) -> str:
    action, arm = change["action"], change["arm"]
    if arm:
        said = {"undo": "restored", "exclude": "excluded"}.get(action, f"set to {action}")
        return f"outcome of {arm.title()} {said}"
    if action == "set":
        return f"window set to checkpoints {change['a']} to {change['b']}"
    return "window rejected" if action == "reject" else "window restored to the teacher's"


def render_log(rows: list[Json]) -> None:
    if not rows:
        say("No corrections.")
        return
    columns = ("when (UTC)", "task", "repeat", "correction", "author", "why", "in force")
    table(
        columns,
        (
            (
                f"{row['made_at']:%Y-%m-%d %H:%M}",
                *(row["task_id"], row["repeat"], describe(row), row["author"], row["why"]),
                "yes" if row["in_force"] else "no",
            )
            for row in rows
        ),
    )
