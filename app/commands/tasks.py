"""`switchpoint tasks`: a task file from a benchmark's download folder."""

import argparse
import importlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from switchpoint import terminal
from switchpoint.cli import count
from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import UserError

if TYPE_CHECKING:
    from switchpoint.schemas.task import Task

SPLITS = ("train", "dev", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("benchmark", choices=["alfworld", "dabench"])
    parser.add_argument("folder", type=Path, help="the benchmark's download folder")
    parser.add_argument("--out", type=Path, default=Path("tasks.jsonl"), metavar="FILE")
    parser.add_argument("--force", action="store_true", help="replace a file that differs")
    for split in SPLITS:
        parser.add_argument(f"--{split}", type=count, metavar="N", help=f"at most N {split} tasks")


def main(args: argparse.Namespace) -> int:
    if args.out.suffix.lower() != ".jsonl":
        raise UserError(f"--out {args.out}: the name must end in .jsonl")
    reader = importlib.import_module(f"switchpoint.agents.{args.benchmark}.tasks")
    found = reader.read_tasks(args.folder.expanduser())
    tasks = _sample(found, {split: getattr(args, split) for split in SPLITS})
    _write(args.out, b"".join(map(_line, tasks)), args.force)
    counts = Counter[str](task.part for task in tasks)
    result = {"file": str(args.out), "tasks": len(tasks)} | {s: counts[s] for s in SPLITS}
    terminal.emit(args, result, _render)
    return 0


def _sample(tasks: list["Task"], limits: dict[str, int | None]) -> list["Task"]:
    """The same draw every time, and a larger one holds a smaller one."""
    drawn = sorted(tasks, key=lambda task: jsontext.digest(task.id))
    kept = {
        task.id
        for split, limit in limits.items()
        for task in [task for task in drawn if task.part == split][:limit]
    }
    return [task for task in tasks if task.id in kept]


def _line(task: "Task") -> bytes:
    return jsontext.dumps(task.model_dump(exclude={"data"}, exclude_none=True) | task.data) + b"\n"


def _write(path: Path, content: bytes, force: bool) -> None:
    if path.exists() and path.read_bytes() != content and not force:
        raise UserError(f"{path} exists and differs; pass --force to replace it, or --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _render(result: dict[str, Any]) -> None:
    splits = ", ".join(f"{result[split]:,} {split}" for split in SPLITS)
    terminal.say(f"Wrote {result['tasks']:,} tasks to {result['file']}: {splits}.")
