"""The nightly deployment: `run` on a cron schedule, served here or by the user's work pool."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException, PrefectHTTPStatusError
from prefect.runner import Runner
from prefect.runtime import flow_run
from prefect.schedules import Cron
from prefect.states import Completed
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.urls import url_for

from switchpoint.flows.backend import NO_ANALYTICS
from switchpoint.flows.pipeline import Ran, run
from switchpoint.flows.stopping import Stopper, deadline
from switchpoint.flows.supervision import Ended, supervise
from switchpoint.flows.timetable import Timetable
from switchpoint.schemas.errors import UserError
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.storage.lock import LakeBusy

Announce = Callable[[str, str | None], None]  # told the deployment's id, and its page in the UI

_PARENT = os.getppid()  # in a deployed run, the runner or worker that started it


@flow(name="switchpoint-run", persist_result=False, log_prints=False, retries=0)
async def nightly(
    config: str, limit: int | None = None, until: str | None = None, timezone: str = "UTC"
) -> State[Any]:
    """Collect, label, fit, evaluate and report. Each run reads the config and the tasks afresh."""
    ended: Ended[Ran] = Ended()
    with ended.catching():
        project = Project.open(config)
        # Counted from when the run was due, so that a night missed does not run by day.
        due = datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC)
        end = deadline(until, due, ZoneInfo(timezone)) if until else None
        if end and end <= datetime.now(UTC):
            return Completed(name="Skipped", message=f"it was too late to be done by {until}")

        async def stages(session: Session) -> Ran:
            return await run(session, limit=limit)

        await supervise("run", stages, project, Stopper(end, _PARENT), ended)
    if isinstance(ended.error, LakeBusy):
        return Completed(name="Skipped", message=str(ended.error))
    return ended.state()


def deployment_of(plan: Timetable) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        nightly,
        name=plan.name,
        # Without a slug, a restart makes a second schedule, and a run can come due twice.
        schedule=Cron(plan.cron, timezone=plan.timezone, slug="nightly"),
        paused=False,
        parameters=plan.model_dump(include={"config", "limit", "until", "timezone"}),
        work_pool_name=plan.work_pool,
        job_variables={"env": NO_ANALYTICS} if plan.work_pool else None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def register(plan: Timetable, announce: Announce) -> None:
    """Create the deployment, or bring it up to date, for a work pool to run."""
    with _refusals(plan):
        identifier = str(deployment_of(plan).apply())
    announce(identifier, url_for("deployment", obj_id=identifier))


def serve(plan: Timetable, announce: Announce) -> None:
    """Register the deployment and start its runs, one at a time, until Ctrl-C or SIGTERM."""
    asyncio.run(_serve(plan, announce))


async def _serve(plan: Timetable, announce: Announce) -> None:
    # Paused on shutdown, the schedule would stay off after a restart that nobody watches.
    runner = Runner(name="switchpoint", limit=1, pause_on_shutdown=False)
    with _refusals(plan):
        identifier = str(await runner.aadd_deployment(deployment_of(plan)))
    # It would say so at every poll, for as long as one run overlaps the next.
    logging.getLogger("prefect.runner").addFilter(lambda r: "at capacity" not in r.getMessage())
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    announce(identifier, url_for("deployment", obj_id=identifier))
    with suppress(SystemExit):  # its answer to a signal that comes before it has started
        await runner.start()


@contextmanager
def _refusals(plan: Timetable) -> Iterator[None]:
    try:
        yield
    except (PrefectException, PrefectHTTPStatusError, RuntimeError, ValueError) as error:
        hint = f"; does the work pool {plan.work_pool!r} exist? See `prefect work-pool create`"
        if isinstance(error, PrefectHTTPStatusError):
            cause = f"HTTP {error.response.status_code}"
        else:
            cause = str(error).strip() or type(error).__name__
        refused = f"Prefect refused the deployment ({cause})"
        raise UserError(refused + hint if plan.work_pool else refused) from None
