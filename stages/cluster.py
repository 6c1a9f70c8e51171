"""Whether the config's [cluster] can take work."""

from importlib.util import find_spec
from typing import Any

from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import UserError

CONNECT_SECONDS = 30.0


def require_dask(config: Config) -> None:
    if config.cluster and find_spec("prefect_dask") is None:
        raise config.error("[cluster] needs Dask: pip install 'switchpoint[dask]'")


def count_workers(client: Any, address: str | None) -> int:
    """The workers behind a Dask client, once there is one."""
    try:
        client.wait_for_workers(1, CONNECT_SECONDS)
    except TimeoutError:
        raise UserError(f"the Dask cluster at {address} has no worker") from None
    return len(client.nthreads())


def probe_cluster(config: Config) -> str:
    """A line on where episodes would run. Raises `UserError` where a run would."""
    assert config.cluster
    require_dask(config)
    if (address := config.cluster.address) is None:
        return "Dask is installed"

    import distributed

    connect: Any = distributed.Client
    try:
        with connect(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
            return f"workers at {address}: {count_workers(client, address):,}"
    except OSError as error:
        raise config.error(f"Dask does not answer: {error}") from None
