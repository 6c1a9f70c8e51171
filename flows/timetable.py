"""When a project's nightly run is due. It needs no Prefect server."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import BaseModel
from tzlocal import get_localzone_name

from switchpoint.flows.stopping import deadline
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import digest
from switchpoint.stages.project import Project

NIGHTLY = "0 1 * * *"


class Timetable(BaseModel):
    name: str
    config: str
    cron: str
    timezone: str
    until: str | None
    limit: int | None
    work_pool: str | None
    next_run: datetime


def timetable(
    project: Project,
    *,
    cron: str = NIGHTLY,
    timezone: str | None = None,
    until: str | None = None,
    limit: int | None = None,
    name: str | None = None,
    work_pool: str | None = None,
) -> Timetable:
    timezone = timezone or get_localzone_name() or "UTC"
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise UserError(f"--timezone {timezone!r} is not a zone such as Europe/Berlin") from None
    try:
        next_run = next(CronSim(cron, datetime.now(zone)))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "it never comes"
        raise UserError(f'--cron {cron!r}: {cause}; "{NIGHTLY}" is each night at one') from None
    if len(cron.split()) != 5:
        raise UserError(f"--cron {cron!r}: give five fields, from the minute to the weekday")
    if until and deadline(until, datetime.now(UTC)) and "-" in until:
        raise UserError(f"--until {until!r}: a schedule takes a time of day, such as 07:00")
    # Two projects in folders of one name must not replace each other's deployment.
    folder = re.sub(r"[^\w-]+", "-", project.config.root.name)
    return Timetable(
        name=name or f"{folder}-{digest(str(project.config.path.resolve()))[:6]}",
        config=str(project.config.path),
        cron=cron,
        timezone=timezone,
        until=until,
        limit=limit,
        work_pool=work_pool,
        next_run=next_run,
    )
