"""The demo's project: simulated models on loopback, and a folder that points at them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from switchpoint.agents.simulated import project
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.agents.simulated.tasks import make_tasks
from switchpoint.agents.simulated.world import World
from switchpoint.schemas.config import CONFIG_NAME, load_config
from switchpoint.schemas.errors import UserError

FOLDER = Path("switchpoint-demo")
TASKS = 400
_PER_TASK = 0.03  # a little over half of what Strong alone costs


@contextmanager
def demo_project(folder: Path = FOLDER, tasks: int = TASKS) -> Iterator[Path]:
    """Yield the config's path while the models are up. An earlier demo keeps its lake and edits."""
    config = folder / CONFIG_NAME
    with simulated_server(World()) as server:
        if config.exists():
            _point_at(config, server.url)
        elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise UserError(f"{folder} is in the way and is no demo; move it, or run elsewhere")
        else:
            settings = project.settings(server.url)
            settings["budget"]["per_task"] = _PER_TASK
            project.write_files(folder, settings, make_tasks(tasks), project.agent_source())
        yield config


def _point_at(path: Path, url: str) -> None:
    """The models get a new port each time. A config with a real model must never run as a demo."""
    config = load_config(path)
    text = path.read_text(encoding="utf-8")
    for role, endpoint in config.endpoints.items():
        if not (endpoint.local and endpoint.model.startswith("simulated-")):
            raise config.error(
                f"[{role}] is not simulated; use `switchpoint run`, or run elsewhere"
            )
        text = text.replace(f'"{endpoint.base_url}"', f'"{url}"')
    path.write_text(text, encoding="utf-8")
