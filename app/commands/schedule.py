"""`switchpoint schedule`: `run` as a Prefect deployment."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from switchpoint.cli import count
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.terminal import emit, say

if TYPE_CHECKING:
    from switchpoint.flows.timetable import Timetable
    from switchpoint.stages.project import Project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cron", default="0 1 * * *", help='default: "0 1 * * *", each night at one')
    add("--timezone", "--tz", metavar="ZONE", help="such as Europe/Berlin; default: this machine's")
    add("--until", metavar="TIME", help="each run is done by this time of day, such as 07:00")
    add("--limit", type=count, metavar="N", help="each run works on at most N pairs")
    add("--name", help="of the deployment; default: from the project's folder")
    add("--work-pool", metavar="POOL", help="deploy to this pool of your Prefect server, and exit")
    add("--port", type=count, default=4200, help="of the local UI; a free one if this is taken")
    add("--dry-run", action="store_true", help="check everything, and deploy nothing")


def main(args: argparse.Namespace) -> int:
    from switchpoint.flows.backend import password_file, prefect_api
    from switchpoint.flows.timetable import timetable
    from switchpoint.stages.project import Project

    project = Project.open(args.config)
    names = ("cron", "timezone", "until", "limit", "name", "work_pool")
    plan = timetable(project, **{name: getattr(args, name) for name in names})
    if args.port > 65535:
        raise UserError(f"--port {args.port} is not a port")
    _rehearse(project, here=not plan.work_pool)
    if args.dry_run:
        emit(args, plan.model_dump() | {"deployment_id": None}, _render)
        return 0
    with prefect_api(project.config.root, args.port, quiet=False) as own_server:
        from switchpoint.flows import deployment

        if own_server and plan.work_pool:
            raise UserError("--work-pool needs your own Prefect server; set PREFECT_API_URL")

        def announce(identifier: str, url: str | None) -> None:
            file = password_file(project.config.root) if own_server else None
            deployed = {
                "deployment_id": identifier,
                "url": url,
                "password_file": file and str(file),
            }
            alive = {"keep_alive": _keep_alive(plan, own_server)}
            emit(args, plan.model_dump() | deployed | alive, _render)
            sys.stdout.flush()

        (deployment.register if plan.work_pool else deployment.serve)(plan, announce)
    return 0


def _rehearse(project: Project, here: bool) -> None:
    """Refuse now what would stop the first run at night."""
    from switchpoint.stages.collect import plan_collect
    from switchpoint.stages.obstacles import obstacles

    plan_collect(project)
    if found := obstacles(project.config, project.config.endpoints, here):
        raise UserError("\n".join(found))


def _keep_alive(plan: Timetable, own_server: bool) -> str:
    if plan.work_pool:
        return (
            f"your Prefect server, and a worker of the pool {plan.work_pool!r} that has "
            f"Switchpoint installed, the keys in its environment and {plan.config} on its disk"
        )
    also = "it is the Prefect server too" if own_server else "and your Prefect server"
    return f"this process, on a machine that does not sleep ({also})"


def _render(plan: Json) -> None:
    verb = "Scheduled" if plan["deployment_id"] else "Dry run: would schedule"
    until = f", done by {plan['until']}" if plan["until"] else ""
    say(f'{verb} switchpoint-run/{plan["name"]} at "{plan["cron"]}" {plan["timezone"]}{until}.')
    say(f"Next run: {plan['next_run']:%A %Y-%m-%d %H:%M %Z}")
    if plan.get("url"):
        say(f"In Prefect: {plan['url']}")
    if plan.get("password_file"):
        say(f"Log in with the line in {plan['password_file']}")
    if plan.get("keep_alive"):
        say(f"Must stay alive: {plan['keep_alive']}.")
