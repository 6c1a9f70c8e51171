"""A project's own Prefect server, run as a child process by `backend`.

Prefect's temporary server outlives a killed parent, shares one SQLite file among all projects
and replays every migration on its first start. This one ends when its standard input closes,
holds its database alone, and prints its port once it is ready.
"""

import argparse
import asyncio
import gc
import os
import socket
import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

SHUTDOWN_SECONDS = 5.0


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("state", type=Path)
    parser.add_argument("--ui-port", type=int, help="also run the scheduler and the UI")
    args = parser.parse_args()
    full = args.ui_port is not None
    orphaned = threading.Event()
    threading.Thread(target=_await_parent, args=(orphaned,), daemon=True).start()
    gc.disable()  # importing Prefect makes many objects and no garbage
    with _home(args.state) as (home, ours), _listener(args.ui_port or 0) as listener:
        os.environ.update(_settings(home, full))
        if ours and not _is_database(home / "prefect.db"):
            _create_database(home)
        asyncio.run(_serve(listener, full, orphaned))
    os._exit(0)  # unloading Prefect takes most of a second


def _await_parent(orphaned: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    orphaned.set()
    time.sleep(SHUTDOWN_SECONDS)
    os._exit(1)


@contextmanager
def _home(state: Path) -> Iterator[tuple[Path, bool]]:
    """Prefect's folder, and whether its database is ours to create rather than to migrate."""
    chosen = os.environ.get("PREFECT_HOME")
    home = Path(chosen).expanduser() if chosen else state / f"prefect-{version('prefect')}"
    with ExitStack() as stack:
        try:
            home.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(home / "switchpoint.lock", timeout=0))
        except (Timeout, OSError):
            # Two servers on one SQLite file lock each other out. Only run history is lost here.
            home, chosen = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        yield home, not chosen


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:  # taken, perhaps by another project's schedule
        return socket.create_server(("127.0.0.1", 0))


def _settings(home: Path, full: bool) -> dict[str, str]:
    return {
        "PREFECT_HOME": str(home),
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        # One write an event falls behind, and what is still queued at exit is dropped.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": str(full),
        "PREFECT_SERVER_UI_ENABLED": str(full),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # The default lets any web page in the user's browser create deployments, and so run code.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    }


def _is_database(file: Path) -> bool:
    """A damaged history must not cost a night's run."""
    try:
        with closing(sqlite3.connect(file)) as database:
            return bool(database.execute("SELECT * FROM alembic_version").fetchall())
    except sqlite3.DatabaseError:
        return False


def _create_database(home: Path) -> None:
    """Create today's tables directly, in place of a hundred migrations, whole or not at all."""
    import sqlalchemy
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from prefect.server.database import orm_models, provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    for leftover in home.glob("prefect.db*"):
        leftover.unlink()
    versions = provide_database_interface().orm.versions_dir
    scripts = ScriptDirectory(versions.parents[1], version_locations=[versions])
    draft = home / "prefect.db.new"
    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(draft)))
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in orm_models.Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
        MigrationContext.configure(connection).stamp(scripts, "head")
    engine.dispose()
    draft.rename(home / "prefect.db")


async def _serve(listener: socket.socket, full: bool, orphaned: threading.Event) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not full)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=1)
    )
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.02)
    if server.started and not orphaned.is_set():
        print(listener.getsockname()[1], flush=True)
        await asyncio.to_thread(orphaned.wait)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    main()
