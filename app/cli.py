"""The command line. A command's module is imported only when that command runs."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from switchpoint.schemas.errors import Halt, UserError

COMMANDS = {
    "demo": "run the whole job on simulated models",
    "init": "write a starter config, agent and task file",
    "check": "probe the endpoints and the agent for a few cents",
    "run": "run every stage in turn",
    "collect": "run each task on Cheap and on Strong",
    "label": "ask the teacher for windows on the training AB=01 pairs",
    "records": "build a training set of censored records",
    "fit": "fit the handoff model",
    "shadow": "let the decision model answer stored choices silently",
    "thresholds": "fit a confidence threshold for each decision point",
    "evaluate": "measure handoffs, choose a policy and give a verdict",
    "report": "write the HTML report",
    "status": "show what is done, pending and spent",
    "show": "print a task's two trajectories with the window marked",
    "audit": "rank suspect windows",
    "window": "correct windows and outcomes",
    "sql": "query the lake with DuckDB",
    "import": "read existing agent logs into the lake",
    "tasks": "make a task file from a benchmark's download",
    "schedule": "run nightly as a Prefect deployment",
    "serve": "serve the frozen policy as an OpenAI-compatible endpoint",
}
_MODULES = {"import": "import_logs"}


def parser_for(command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="switchpoint",
        description="Learn when an agent should hand a task from a cheap model to a strong one.",
    )
    parser.add_argument("--config", metavar="FILE", help="default: ./switchpoint.toml")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        sub = commands.add_parser(name, help=summary, description=summary)
        if name == command:
            module = importlib.import_module(f"switchpoint.commands.{_MODULES.get(name, name)}")
            sub.set_defaults(main=module.main, json=False)
            add_common_options(sub)
            module.add_arguments(sub)
    return parser


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Add --config and --json. A command with subcommands calls this for each of them."""
    hidden = argparse.SUPPRESS  # so that a subcommand does not reset what came before it
    parser.add_argument("--config", metavar="FILE", default=hidden, help="the config to use")
    parser.add_argument("--json", action="store_true", default=hidden, help="print JSON")


def count(text: str) -> int:
    """The argparse type of options such as --limit."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _complain(record.getMessage(), "warning")


def _complain(message: object, label: str) -> None:
    from switchpoint.terminal import warn

    warn(message, label)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    named = (
        word for before, word in zip(["", *words], words, strict=False) if before != "--config"
    )
    args = parser_for(next((w for w in named if w in COMMANDS), None)).parse_args(words)
    log = logging.getLogger("switchpoint")
    notices = _Notices(logging.WARNING)
    log.addHandler(notices)
    log.propagate = False
    try:
        return int(args.main(args))
    except UserError as error:
        _complain(error, "error")
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Halt, OSError) as error:
        _complain(error, "error")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(notices)
        log.propagate = True
