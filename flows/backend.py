"""Where flows report: the user's Prefect server if they have one, else the project's own."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from switchpoint.schemas.errors import UserError

NO_ANALYTICS = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
STATE_FOLDER = ".switchpoint"
PASSWORD_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
FLUSH_SECONDS = 5.0


def no_analytics() -> None:
    """Turn off Prefect's analytics, which start when it is first imported."""
    os.environ.update(NO_ANALYTICS)
    os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")


def password_file(root: Path) -> Path | None:
    """Where the password of our own server's UI is kept, unless the user has set one."""
    return None if os.environ.get(PASSWORD_VARIABLE) else root / STATE_FOLDER / "password"


@contextmanager
def prefect_api(root: Path, ui_port: int | None = None, quiet: bool = True) -> Iterator[bool]:
    """Point Prefect at an API inside the block, and yield whether the server is our own.

    With `ui_port` (0 for any), our own server also runs the scheduler and the UI.
    """
    no_analytics()
    with ExitStack() as stack:
        # Started on the chance that it is needed, so that it loads Prefect while we do.
        server = None
        if not os.environ.get("PREFECT_API_URL"):
            server = stack.enter_context(_OwnServer(root, ui_port))

        from prefect import settings

        if server is None or settings.get_current_settings().api.url:
            stack.close()
            _require_server()
            server = None
        else:
            _bypass_proxy()
            ours: dict[Any, str] = {
                settings.PREFECT_API_URL: server.api_url(),
                settings.PREFECT_API_AUTH_STRING: server.password,
            }
            stack.enter_context(settings.temporary_settings(ours))
        if quiet:
            stack.enter_context(quiet_console())
        if server is not None:
            stack.callback(_flush)
        yield server is not None


@contextmanager
def quiet_console() -> Iterator[None]:
    """Keep Prefect's logs off the terminal, unless the user set their level. Its UI has them."""
    import prefect.main  # noqa: F401  (installs the console handler)

    def not_prefect(record: logging.LogRecord) -> bool:
        return "PREFECT_LOGGING_LEVEL" in os.environ or not record.name.startswith("prefect")

    handlers = [*logging.getLogger().handlers, *logging.getLogger("prefect._internal").handlers]
    for handler in handlers:
        handler.addFilter(not_prefect)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(not_prefect)


class _OwnServer:
    """It has a password, as whoever can reach a Prefect server can run code through it."""

    def __init__(self, root: Path, ui_port: int | None) -> None:
        self.password = os.environ.get(PASSWORD_VARIABLE) or f"admin:{secrets.token_urlsafe(24)}"
        self._file = None if ui_port is None else password_file(root)
        self._state = root / STATE_FOLDER
        self._options = [] if ui_port is None else ["--ui-port", str(ui_port)]
        self._ready = False

    def __enter__(self) -> "_OwnServer":
        with suppress(OSError):  # in a read-only folder the server keeps no history
            self._state.mkdir(exist_ok=True)
            (self._state / ".gitignore").write_text("*\n")
            if self._file:  # kept, so that a browser stays logged in after a restart
                self._file.touch(0o600)
                self.password = self._file.read_text().strip() or self.password
                self._file.write_text(self.password + "\n")
        self._log: IO[bytes] = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "switchpoint.flows.server", self._state, *self._options],
            env=os.environ | {PASSWORD_VARIABLE: self.password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C must not end it before the run has drained
        )
        return self

    def api_url(self) -> str:
        """Wait until the server is ready."""
        assert self._process.stdout is not None
        for line in self._process.stdout:
            if line.strip().isdigit():
                self._ready = True
                return f"http://127.0.0.1:{int(line)}/api"
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines() or ["no message"]
        cause = next((line for line in reversed(said) if "Error: " in line), said[-1])
        home = os.environ.get("PREFECT_HOME", self._state)
        raise UserError(
            f"Prefect's local server did not start: {cause}. "
            f"Its database in {home} holds only run history and may be deleted."
        )

    def __exit__(self, *_: object) -> None:
        if not self._ready:
            self._process.kill()
        self._process.communicate()
        self._log.close()


def _require_server() -> None:
    from prefect.client.orchestration import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        server = f"The Prefect server at {client.api_url.copy_with(userinfo=b'')}"
        if (error := client.api_healthcheck()) is not None:
            raise UserError(
                f"{server} does not answer ({type(error).__name__}). "
                "Start it, or unset PREFECT_API_URL to run without it."
            )
        try:
            client.hello()  # unlike the health check, it needs the password
        except PrefectHTTPStatusError as refusal:
            if refusal.response.status_code == 401:
                raise UserError(
                    f"{server} refuses the login. Set PREFECT_API_AUTH_STRING to its "
                    "user:password, or PREFECT_API_KEY for Prefect Cloud."
                ) from None


def _bypass_proxy() -> None:
    """Prefect's client would send even loopback requests to a configured proxy."""
    listed = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if listed != "*" and "127.0.0.1" not in listed:
        os.environ["no_proxy"] = f"{listed},127.0.0.1".lstrip(",")


def _flush() -> None:
    """Deliver queued logs and task states while the server is still there to take them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=FLUSH_SECONDS)
    EventsWorker.drain_all(timeout=FLUSH_SECONDS)
