"""The spending stages for scripts and notebooks. Each runs as a Prefect flow.

A stop at the cap or at `until` is in the result's `halt`. Any other stop raises `Halt`, once
what was bought is stored.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from switchpoint.flows.spending import exit_status, spend
from switchpoint.schemas.errors import Halt
from switchpoint.stages.project import ProjectLike

if TYPE_CHECKING:
    from switchpoint.flows.pipeline import Ran
    from switchpoint.schemas.evaluation import Evaluated
    from switchpoint.stages.collect import Collected
    from switchpoint.stages.label import Labelled
    from switchpoint.stages.shadow import Shadowed

Result = TypeVar("Result")
Until = str | datetime | None


def collect(
    config: ProjectLike = None,
    *,
    limit: int | None = None,
    until: Until = None,
    retry: bool = False,
) -> Collected:
    """Run each task on Cheap and on Strong, for at most `limit` pairs."""
    from switchpoint.stages.collect import collect

    return _spend(collect, config, until, limit=limit, retry=retry)


def label(config: ProjectLike = None, *, limit: int | None = None, until: Until = None) -> Labelled:
    """Ask the teacher for windows on at most `limit` training AB=01 pairs."""
    from switchpoint.stages.label import label

    return _spend(label, config, until, limit=limit)


def shadow(
    config: ProjectLike = None, *, limit: int | None = None, until: Until = None
) -> Shadowed:
    """Let the decision model answer the stored choices of at most `limit` training tasks."""
    from switchpoint.stages.shadow import shadow

    return _spend(shadow, config, until, limit=limit)


def evaluate(
    config: ProjectLike = None, *, limit: int | None = None, until: Until = None
) -> Evaluated:
    """Measure handoffs with at most `limit` forks and live runs, and choose a policy."""
    from switchpoint.stages.evaluate import evaluate

    return _spend(evaluate, config, until, limit=limit)


def run(
    config: ProjectLike = None,
    *,
    limit: int | None = None,
    until: Until = None,
    retry: bool = False,
) -> Ran:
    """Every stage in turn. `limit` holds for each stage that spends."""
    from switchpoint.flows.pipeline import run

    return _spend(run, config, until, limit=limit, retry=retry)


def _spend(
    stage: Callable[..., Awaitable[Result]], config: ProjectLike, until: Until, **options: Any
) -> Result:
    result = spend(stage, config, until, **options)
    if (kind := getattr(result, "halt_kind", None)) and exit_status(kind):
        raise Halt(getattr(result, "halt", kind), kind)
    return result
