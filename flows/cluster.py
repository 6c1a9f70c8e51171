"""Running a session's shards in other processes, if its config has a [cluster] table."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from switchpoint.stages.cluster import require_dask
from switchpoint.stages.session import Session


@asynccontextmanager
async def sharing(session: Session) -> AsyncIterator[None]:
    """Inside the block, the session's episodes run on Dask. Other calls stay in this process."""
    if session.config.cluster is None:
        yield
        return
    require_dask(session.config)

    from switchpoint.flows.dask.coordinator import Coordinator
    from switchpoint.flows.dask.link import Link

    link = Link(session, session.config.cluster)
    try:
        await Coordinator.take_over(session, link)
        yield
    finally:
        await asyncio.to_thread(link.close)
