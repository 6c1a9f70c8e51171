import os
from unittest import mock

import httpx
import pytest

from switchpoint.flows.backend import prefect_api


class Prefect:
    """The REST API of a real Prefect server on loopback."""

    def __init__(self, url, state):
        self.url, self.state, self.home = url, state, next(state.glob("prefect*"))
        password = (state / "password").read_text().strip()
        self.env = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
        login = tuple(password.split(":"))
        self.http = httpx.Client(base_url=url, auth=login, trust_env=False, timeout=60)

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def runs_of(self, config):
        runs = self.post("/flow_runs/filter", sort="EXPECTED_START_TIME_ASC")
        return [run for run in runs if run["parameters"].get("config") == str(config)]

    def under(self, run, kind):
        """A flow run's `task_runs` or `artifacts`."""
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def cancel(self, run):
        self.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """It plays the user's own server, scheduler and all."""
    from support.running import environment

    folder = tmp_path_factory.mktemp("prefect")
    with (
        mock.patch.dict(os.environ, environment(), clear=True),
        prefect_api(folder, ui_port=0, quiet=False) as own,
    ):
        from prefect.settings import get_current_settings

        assert own, "the tests must not report to a server of whoever runs them"
        yield Prefect(get_current_settings().api.url, folder / ".switchpoint")


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """Flows run in this process report to that server."""
    for name, value in prefect_server.env.items():
        monkeypatch.setenv(name, value)
    return prefect_server


@pytest.fixture
def short_nights(monkeypatch):
    """`run` ends after labeling, for tests that are about what comes before."""
    monkeypatch.setattr("switchpoint.flows.pipeline._later_stages", dict)
