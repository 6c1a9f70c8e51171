from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def quick_retries(monkeypatch):
    """Shorten the waits between attempts, and for a replayed call's siblings."""
    monkeypatch.setattr("switchpoint.endpoints.client.FIRST_WAIT", 0.002)
    monkeypatch.setattr("switchpoint.rollouts.tape.SIBLING_SECONDS", 0.1)
