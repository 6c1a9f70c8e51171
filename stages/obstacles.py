"""What would stop a run at its start, found without calling a model."""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout

from switchpoint.agents.loading import BUILT_IN, open_agent
from switchpoint.endpoints.transport import key_of
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import UserError
from switchpoint.stages.buyer import check_spending
from switchpoint.stages.cluster import require_dask


def obstacles(config: Config, roles: Iterable[str], here: bool = True) -> list[str]:
    """Missing prices and caps; and if the run will be `here`, keys, Dask and the agent."""
    found = []
    for role in roles:
        try:
            check_spending(config, role, config.endpoint(role))
            if here:
                key_of(role, config.endpoint(role))
        except UserError as error:
            found.append(str(error))
    if here:
        try:
            require_dask(config)
        except UserError as error:
            found.append(str(error))
    # Built-in and command agents start processes, which is for `check` to try.
    if here and isinstance(config.agent, str) and config.agent not in BUILT_IN:
        try:
            with redirect_stdout(sys.stderr):
                asyncio.run(_load_agent(config))
        except UserError as error:
            found.append(str(error))
    return found


async def _load_agent(config: Config) -> None:
    async with open_agent(config):
        pass
