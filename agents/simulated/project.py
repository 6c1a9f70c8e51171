"""A project folder for the simulated world: config, tasks and agent."""

import json
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from switchpoint.agents.simulated.replies import Json
from switchpoint.agents.simulated.tasks import MAX_STEPS
from switchpoint.agents.simulated.world import CHEAP, STRONG, TEACHER


def settings(url: str) -> Json:
    """The config of a project whose three models are served at `url`. The prices are made up."""

    def endpoint(model: str, price: float) -> Json:
        return {"base_url": url, "model": model, "concurrency": 32, "price": {"call": price}}

    return {
        "agent": "agent.py:run",
        "tasks": "tasks.jsonl",
        "lake": "lake",
        "max_steps": MAX_STEPS,
        "checkpoint": "after_action",
        "cheap": endpoint(CHEAP, 0.001),
        "strong": endpoint(STRONG, 0.008),
        "teacher": endpoint(TEACHER, 0.02),
        "budget": {"per_day": 1000.0},
    }


def agent_source() -> str:
    return resources.files(__package__).joinpath("agent.py").read_text(encoding="utf-8")


def write_files(folder: Path, config: Json, tasks: Iterable[Json], agent: str) -> Path:
    """Write the three files of a project, and return the config's path."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "agent.py": agent,
        "tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks),
        "switchpoint.toml": _document(config),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "switchpoint.toml"


def _document(config: Json) -> str:
    tables = {key: value for key, value in config.items() if isinstance(value, Mapping)}
    lines = _pairs({key: value for key, value in config.items() if key not in tables})
    for name, table in tables.items():
        lines += ["", f"[{name}]", *_pairs(table)]
    return "\n".join(lines) + "\n"


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{key if key.isidentifier() else _value(key)} = {_value(value)}"
        for key, value in table.items()
        if value is not None
    ]


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_pairs(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)  # JSON's scalars are TOML's too
