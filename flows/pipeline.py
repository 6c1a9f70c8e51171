"""A night's work: every stage in turn, each as a Prefect task."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from switchpoint.schemas.errors import Halt, HaltKind, UserError
from switchpoint.schemas.setup import TASK_FILE
from switchpoint.stages.collect import collect, plan_collect
from switchpoint.stages.label import label, plan_label
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session

STAGES = ("collect", "label", "records", "fit", "shadow", "thresholds", "evaluate", "report")
BACKLOG = "label backlog"


class StageRun(BaseModel):
    stage: str
    status: Literal["done", "stopped", "failed", "skipped"]
    seconds: float = 0.0
    spent: float = 0.0
    note: str | None = None


class Ran(BaseModel):
    """`results` holds what each stage returned, by its name; `halt` is the gravest stop."""

    stages: list[StageRun] = []
    results: dict[str, Any] = {}
    spent: float = 0.0
    halt: str | None = None
    halt_kind: HaltKind | None = None


def stages_of(project: Project) -> list[str]:
    """The stages that this project has. Imported episodes need no collection."""
    config = project.config
    imported = project.setup().source != TASK_FILE and not (config.agent and config.tasks)
    absent = {
        "collect": imported,
        "label": config.teacher is None,
        "shadow": config.decider is None,
        "thresholds": config.decider is None,
    }
    return [stage for stage in STAGES if not absent.get(stage)]


async def run(
    session: Session,
    *,
    limit: int | None = None,
    retry: bool = False,
    on_result: Callable[[str, Any], None] = lambda stage, result: None,
) -> Ran:
    """A stage that stops leaves the later ones what is stored. `limit` holds for each stage."""
    from switchpoint.flows.artifacts import publish_table

    project, night = session.project, _Night(session, on_result)
    stages = stages_of(project)
    session.require(*(session.config.endpoints if "collect" in stages else ()))
    if "collect" in stages and "label" in stages and _has_backlog(project):
        # Collection goes on up to the cap, and would leave the teacher nothing night after night.
        await night.run(BACKLOG, label, limit=limit)
    if "collect" in stages:
        await night.run("collect", collect, limit=limit, retry=retry)
    if "label" in stages:
        backlog = night.ran.results.get(BACKLOG)
        left = limit - backlog.labelled if limit and backlog else limit
        await night.run("label", label, limit=left)
    for name, stage in (await asyncio.to_thread(_later_stages)).items():
        unfounded = name == "thresholds" and "shadow" not in night.ran.results
        if name in stages and not unfounded:
            await night.run(name, stage, limit=limit)
    ran = night.ran
    await publish_table("stages", "Stages of this run", [row.model_dump() for row in ran.stages])
    ran.spent = session.purse.spent
    if session.halt:
        ran.halt, ran.halt_kind = session.halt.message, session.halt.kind
    return ran


def _later_stages() -> dict[str, Callable[..., Any]]:
    """Imported at their turn: the first call need not wait for SciPy and Polars."""
    from switchpoint.stages.evaluate import evaluate
    from switchpoint.stages.fit import fit
    from switchpoint.stages.records import records
    from switchpoint.stages.report.page import refresh
    from switchpoint.stages.shadow import shadow
    from switchpoint.stages.thresholds import thresholds

    later = (records, fit, shadow, thresholds, evaluate, refresh)
    return dict(zip(STAGES[2:], later, strict=True))


def _has_backlog(project: Project) -> bool:
    """Planning the collection also refuses a bad task file before the teacher is paid."""
    return plan_label(project, limit=1).pairs > 0 and not plan_collect(project).stale


class _Night:
    def __init__(self, session: Session, on_result: Callable[[str, Any], None]) -> None:
        self.session = session
        self.on_result = on_result
        self.ran = Ran()

    async def run(self, name: str, stage: Callable[..., Any], **options: Any) -> None:
        from switchpoint.flows.supervision import as_task, halt_in

        session = self.session
        session.go_on()
        spends = inspect.iscoroutinefunction(stage)
        if (halt := session.brake.halt) and (spends or not halt.planned):
            self.ran.stages.append(StageRun(stage=name, status="skipped", note=halt.message))
            return
        row, began, before = StageRun(stage=name, status="done"), time.time(), session.purse.spent
        session.progress.begin(name, None)
        try:
            result = await as_task(name, session, lambda: self._call(stage, spends, options))
            self.ran.results[name], halt = result, halt_in(result)
            row.status = "stopped" if getattr(result, "halt", None) else "done"
        except (Halt, UserError) as error:
            if isinstance(error, UserError) and name == "collect":
                raise
            halt = error if isinstance(error, Halt) else Halt(f"{name}: {error}", "endpoint")
            row.status = "stopped" if halt.planned else "failed"
        session.note(halt)
        row.note = session.journal.redact(halt.message) if halt else None
        row.seconds = round(time.time() - began, 1)
        row.spent = round(session.purse.spent - before, 9)
        self.ran.stages.append(row)
        if name in self.ran.results:
            self.on_result(name, self.ran.results[name])

    async def _call(self, stage: Callable[..., Any], spends: bool, options: dict[str, Any]) -> Any:
        if spends:
            return await stage(self.session, **options)
        await self.session.flush()
        return await asyncio.to_thread(stage, self.session.project)  # signals stay heard
