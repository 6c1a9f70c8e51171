"""`switchpoint report`: write the HTML report."""

import argparse
from typing import TYPE_CHECKING

from switchpoint import terminal

if TYPE_CHECKING:
    from switchpoint.stages.report.page import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE", help="default: report.html in the lake")
    parser.add_argument(
        "--no-trajectories",
        dest="trajectories",
        action="store_false",
        help="leave out the pair browser, and with it all prompts and replies",
    )


def main(args: argparse.Namespace) -> int:
    from switchpoint.stages.report.page import report

    terminal.emit(args, report(args.config, out=args.out, trajectories=args.trajectories), render)
    return 0


def render(result: "Report") -> None:
    terminal.say(f"\nReport: {result.path} ({result.bytes / 1e6:.1f} MB)")
