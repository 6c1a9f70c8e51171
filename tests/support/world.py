"""Projects pointed at a simulated server."""

from contextlib import contextmanager

from switchpoint.agents.simulated import project
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.agents.simulated.tasks import make_tasks
from switchpoint.agents.simulated.world import World


def write_project(folder, url, *, tasks=20, source=None, **overrides):
    """Write switchpoint.toml, tasks.jsonl and agent.py; return the config's path.

    `tasks` is a count or a list of rows, and `source` the text of agent.py. Other keywords are
    config keys: a table is merged into the default one (one level deep), and None drops a key.
    """
    config = project.settings(url)
    for key, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(config.get(key), dict)
        config[key] = {**config[key], **value} if both_tables else value
    rows = make_tasks(tasks) if isinstance(tasks, int) else tasks
    return project.write_files(folder, config, rows, source or project.agent_source())


@contextmanager
def simulated_project(folder, respond=None, **options):
    """Yield (config path, server), with `respond` or else the simulated world behind it."""
    with simulated_server(respond or World()) as server:
        yield write_project(folder, server.url, **options), server
