"""Running a spending stage as a Prefect flow, from a script, a command or a notebook."""

import asyncio
import contextvars
import sys
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from switchpoint.flows.backend import prefect_api
from switchpoint.flows.stopping import Stopper, deadline
from switchpoint.schemas.errors import HaltKind
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import open_session
from switchpoint.storage.lock import exclusive

Result = TypeVar("Result")


def spend(
    stage: Callable[..., Awaitable[Result]],
    project: ProjectLike = None,
    until: str | datetime | None = None,
    **options: Any,
) -> Result:
    """Run `await stage(session, **options)` as a flow named after it, and return its result.

    Ctrl-C, SIGTERM, a cancel in Prefect and `until` stop the session, so the stage sees a halt.
    """
    project = Project.open(project)
    stopper = Stopper(deadline(until, datetime.now(UTC)) if until else None)
    if project.lake.exists():
        with exclusive(project.lake):  # an overlapping run need not start Prefect to find out
            pass
    # What an agent prints must not end up inside a command's JSON.
    with prefect_api(project.config.root), redirect_stdout(sys.stderr):
        from switchpoint.flows.supervision import as_flow

        work = as_flow(_name_of(stage), partial(stage, **options), project, stopper)
        return _complete(work, stopper)


def without_flow(
    stage: Callable[..., Awaitable[Result]], project: Project, **options: Any
) -> Result:
    """Run a stage that has nothing to buy, which is far quicker than starting Prefect."""

    async def work() -> Result:
        async with open_session(project, _name_of(stage)) as session:
            return await stage(session, **options)

    return asyncio.run(work())


def exit_status(halt: HaltKind | None) -> int:
    """A stop at the cap or at --until was asked for in advance, so it is no failure."""
    return 0 if halt in (None, "cap", "until") else 130 if halt == "signal" else 1


def _name_of(stage: Callable[..., object]) -> str:
    return stage.__name__.strip("_").replace("_", "-")


def _complete(work: Coroutine[Any, Any, Result], stopper: Stopper) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _complete_in_thread(work, stopper)
    return asyncio.run(work)


def _complete_in_thread(work: Coroutine[Any, Any, Result], stopper: Stopper) -> Result:
    """A notebook's loop is running already, so the flow gets a thread and a loop of its own."""
    with stopper.on_signals(), ThreadPoolExecutor(1) as pool:
        future = pool.submit(contextvars.copy_context().run, asyncio.run, work)
        while not future.done():
            wait([future], timeout=0.1)  # signal handlers run only between waits
        return future.result()
