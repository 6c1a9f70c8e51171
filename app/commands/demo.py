"""`switchpoint demo`: the flow of `run`, on simulated models."""

from __future__ import annotations

import argparse
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from switchpoint.commands import run
from switchpoint.schemas.errors import UserError
from switchpoint.spending import report_halt
from switchpoint.terminal import print_json, say

if TYPE_CHECKING:
    from pathlib import Path

    from switchpoint.flows.pipeline import Ran

_SIMULATED = "The models and their prices are simulated: the figures say nothing of real models."
_NEXT = (
    "status",
    "audit",
    'sql "SELECT ab, count(*) AS pairs FROM pairs GROUP BY ab ORDER BY ab"',
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stay",
        action="store_true",
        help="keep the simulated models up afterwards, to try commands that call them",
    )


def main(args: argparse.Namespace) -> int:
    from switchpoint.flows import pipeline
    from switchpoint.flows.spending import exit_status, spend
    from switchpoint.stages.demo import FOLDER, demo_project

    if args.config:
        raise UserError(f"the demo takes no --config; it writes its own under ./{FOLDER}")
    with demo_project() as config:
        if not args.json:
            say("An agent traces parcels from depot to depot, on a cheap model and a strong one.")
            say(_SIMULATED, "bold")
        ran = spend(pipeline.run, config)
        if args.json:
            print_json({"simulated": True, "config": config, **dict(ran)})
        else:
            _render(ran, config)
        report_halt(ran.halt, ran.halt_kind)
        if args.stay and not ran.halt:
            print("The simulated models stay up until Ctrl-C.", file=sys.stderr)
            sys.stdout.flush()
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
    return exit_status(ran.halt_kind)


def _render(ran: Ran, config: Path) -> None:
    """As `run` prints it, but with the frontier and the verdict last."""
    from switchpoint.commands import evaluate

    results = dict(ran.results)
    evaluated = results.pop("evaluate", None)
    run.render(ran.model_copy(update={"results": results}))
    say(f"\nThe project and its lake are in {config.parent}. There, try:")
    for command in _NEXT:
        say(f"  switchpoint {command}")
    say("`switchpoint init` starts a project of your own.")
    if evaluated:
        say(f"\n== evaluate\n{_SIMULATED}", "bold")
        evaluate.render(evaluated)
