"""`switchpoint init`"""

import argparse
from contextlib import suppress
from importlib import resources
from pathlib import Path

from pydantic import BaseModel

from switchpoint.schemas.config import CONFIG_NAME
from switchpoint.schemas.errors import UserError
from switchpoint.terminal import emit, say


class Started(BaseModel):
    config: Path
    written: list[Path]
    kept: list[Path]  # were there already


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="default: the current one")


def main(args: argparse.Namespace) -> int:
    config = (args.folder or Path()) / Path(args.config or CONFIG_NAME).expanduser()
    emit(args, start(config / CONFIG_NAME if config.is_dir() else config), render)
    return 0


def start(config: Path) -> Started:
    """Write what is missing of a new project. A config that exists names its own files."""
    if config.exists():
        return Started(config=config, written=[], kept=[config])
    files = {name: config.with_name(name) for name in ("agent.py", "tasks.jsonl")}
    files[CONFIG_NAME] = config  # last, so that an interrupted `init` can be run again
    written = []
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        for name, path in files.items():
            template = resources.files("switchpoint.starter").joinpath(f"{name}.template")
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(template.read_bytes())
                written.append(path)
    except OSError as error:
        raise UserError(f"{error.filename or config}: cannot write: {error.strerror}") from None
    kept = [path for path in files.values() if path not in written]
    return Started(config=config, written=written, kept=kept)


def render(started: Started) -> None:
    for path in started.written:
        say(f"wrote {path}")
    for path in started.kept:
        say(f"kept {path}, which was there already")
    if started.config not in started.written:
        return
    say(
        "\nEvery attempt needs a fresh environment: the agent runs each task more than once, "
        "and its tools really run each time.",
        "bold",
    )
    say(f"\n1. In {started.config}, set the endpoints, their prices and the cap, budget.per_day.")
    say("2. Replace the agent and the tasks with your own. A verdict takes hundreds of tasks.")
    say("3. In that folder, run `switchpoint check` and then `switchpoint run`.")
