"""A confidence threshold for each decision point, from the lake or from a file of decisions."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np

from switchpoint.fitting.thresholds import Decisions, fit_paper, fit_safe, success_gap
from switchpoint.schemas.delegation import Delegation, ThresholdRule
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.thresholds import THRESHOLDS, Point, Threshold, Thresholds
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.shadow import shadow_version
from switchpoint.storage.database import Connection, fetch, scalar
from switchpoint.storage.decision_file import read_decisions

Key = TypeVar("Key", bound=Hashable)

EPISODES_A_TASK_IS_WORTH = 10

_DECISIONS = """
SELECT
    point, confidence, correct, llm_correct, arm, gold IS NOT NULL AS has_gold, problem, needs,
    llm_cost, decider_cost, success, key, "call", coalesce("group", task_id) AS cluster, episodes
FROM decisions JOIN (SELECT arm, count(*) AS episodes FROM shadows GROUP BY arm) USING (arm)
ORDER BY task_id, arm, repeat, "call", point
"""


def thresholds(
    config: ProjectLike = None,
    *,
    rule: ThresholdRule | None = None,
    saving: float | None = None,
    error_cost: float | None = None,
) -> Thresholds:
    """Fit every point from the `decisions` view, and store the result for `evaluate`.

    With an argument that departs from the config, this is a what-if and nothing is stored.
    """
    _check_amounts(saving, error_cost)
    project = Project.open(config)
    project.sync()
    con, settings = project.connect(), project.config.delegation
    if not is_shadowed(project, con):
        raise project.config.error("this [decider] has no shadow run yet; run `switchpoint shadow`")
    chosen = settings.model_copy(update={"rule": rule or settings.rule})
    worth = settings.task_worth or _default_worth(con)
    result = Thresholds(
        rule=chosen.rule,
        decider=project.config.endpoint("decider").model,
        version=shadow_version(project.config),
        asking=settings.asking,
        task_worth=worth,
        points=fit_points(stored_decisions(con), chosen, worth, saving, error_cost),
    )
    if chosen == settings and saving is None and error_cost is None:
        project.lake.write(THRESHOLDS, result.model_dump_json(indent=2).encode())
    return result


def stored_decisions(con: Connection) -> list[Json]:
    return fetch(con, _DECISIONS)


def fit_points(
    decisions: Iterable[Json],
    settings: Delegation,
    worth: float | None,
    saving: float | None = None,
    error_cost: float | None = None,
) -> list[Point]:
    """Every point of some stored decisions, in front of each LLM."""
    points: list[Point] = []
    for rows in _by(decisions, lambda row: row["arm"]).values():
        fitted = {
            name: _fit_stored(own, settings, worth, saving, error_cost)
            for name, own in _by(rows, lambda row: row["point"]).items()
        }
        _count_savings(fitted, rows)
        points += fitted.values()
    return points


def is_shadowed(project: Project, con: Connection) -> bool:
    """Whether the `decisions` view is that of the config's decision model."""
    return bool(scalar(con, "SELECT version FROM shadow_setup") == shadow_version(project.config))


def load_thresholds(project: Project) -> Thresholds | None:
    stored = project.lake.read(THRESHOLDS)
    return Thresholds.model_validate_json(stored) if stored else None


def fit_decisions(
    decisions: str | os.PathLike[str],
    *,
    saving: float,
    error_cost: float,
    rule: ThresholdRule = "safe",
    arm: str | None = None,
) -> Thresholds:
    """Fit every point of a file with the `decisions` view's columns. It needs no config."""
    _check_amounts(saving, error_cost)
    rows = [row._asdict() for row in read_decisions(Path(decisions), arm)]
    if rule == "safe" and any(row["cluster"] is None for row in rows):
        raise UserError(f"{decisions}: the safe rule counts tasks, so every row needs a task_id")
    points = []
    for name, own in _by(rows, lambda row: row["point"]).items():
        usable = [row for row in own if row["confidence"] is not None]
        fitted = Threshold(reason="no decision has a confidence and a label, and saves a call")
        if usable:
            fitted = _fit(usable, Delegation(rule=rule), saving, error_cost)
        known = {"decisions": len(usable), "saving": saving, "error_cost": error_cost}
        points.append(Point(point=name, **known, **dict(fitted)))
    return Thresholds(rule=rule, points=points)


def _check_amounts(saving: float | None, error_cost: float | None) -> None:
    if saving is not None and not 0 <= saving < math.inf:
        raise UserError(f"the saving is the price of a call, 0 or more, not {saving:g}")
    if error_cost is not None and not 0 < error_cost < math.inf:
        raise UserError(f"the error cost must be a finite amount above 0, not {error_cost:g}")


def _by(rows: Iterable[Json], key: Callable[[Json], Key]) -> dict[Key, list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(sorted(groups.items(), key=lambda item: str(item[0])))


def _fit(
    rows: Sequence[Json],
    settings: Delegation,
    saving: float,
    error_cost: float,
    worth: float | None = None,
) -> Threshold:
    """With `worth`, no episode can lose or gain more than that."""
    cluster = np.unique([str(row["cluster"]) for row in rows], return_inverse=True)[1]
    stakes = None
    if worth:
        by_episode = {row["key"]: number for row, number in zip(rows, cluster, strict=True)}
        stakes = worth * np.bincount(list(by_episode.values())).astype(float)
    decisions = Decisions(
        np.array([row["confidence"] for row in rows], float),
        np.array([row["correct"] for row in rows], bool),
        np.array([row["llm_correct"] for row in rows], bool),
        cluster,
        stakes,
    )
    if settings.rule == "paper":
        return fit_paper(decisions, saving, error_cost)
    return fit_safe(decisions, saving, error_cost, settings.risk)


def _default_worth(con: Connection) -> float | None:
    query = """SELECT avg(cost) FROM episodes
        WHERE arm = 'strong' AND split = 'train' AND success IS NOT NULL"""
    return EPISODES_A_TASK_IS_WORTH * (scalar(con, query) or 0.0) or None


def _fit_stored(
    rows: list[Json],
    settings: Delegation,
    worth: float | None,
    saving: float | None,
    error_cost: float | None,
) -> Point:
    """One point in front of one LLM. Only choices that the cascade could act on count."""
    name, llm = rows[0]["point"], rows[0]["arm"]
    usable = [row for row in rows if row["needs"] and row["correct"] is not None]
    if saving is None:
        saving = fmean(map(_share, usable)) if usable else 0.0
    error_cost = error_cost or settings.error_cost.get(name)
    if error_cost:  # the user's own figure may reach beyond the task, as a wrong payment does
        worth = None
    elif worth:
        error_cost = worth * _gap(rows, settings)
    if not usable:
        fitted = Threshold(reason=_why_unusable(rows))
    elif error_cost is None or all(row["llm_cost"] is None for row in usable):
        fitted = Threshold(
            reason="a saved call has no known worth; give [cheap] and [strong] prices"
        )
    else:
        fitted = _fit(usable, settings, saving, error_cost, worth)
    known = {"decisions": len(usable), "saving": saving, "error_cost": error_cost}
    return Point(point=name, llm=llm, **known, **dict(fitted))


def _share(row: Json) -> float:
    """A call is saved once, so the choices that make it up share its price."""
    return float((row["llm_cost"] or 0.0) / len(row["needs"]))


def _gap(rows: list[Json], settings: Delegation) -> float:
    """V / W, from the episodes in which gold shows whether the LLM erred at this point."""
    episodes = list(_by((row for row in rows if row["has_gold"]), lambda row: row["key"]).values())
    safe = settings.rule == "safe"
    if safe:  # the bound needs independent episodes
        episodes = list({episode[0]["cluster"]: episode for episode in episodes}.values())
    success = np.array([episode[0]["success"] for episode in episodes], bool)
    clean = np.array([all(row["llm_correct"] for row in episode) for episode in episodes], bool)
    return success_gap(success[clean], success[~clean], settings.risk if safe else None)


def _why_unusable(rows: list[Json]) -> str:
    if all(row["confidence"] is None for row in rows):
        cause = Counter(row["problem"] for row in rows).most_common(1)[0][0]
        return f"the decision model gives no confidence: {cause}"
    if not any(row["needs"] for row in rows):
        return "it saves no call, as the LLM must still write free text in the same step"
    return "the LLM named no option and there is no gold label, so no choice can be judged"


def _count_savings(points: dict[str, Point], rows: list[Json]) -> None:
    """Fill in which calls the points take together, and what that would have saved."""
    saved: dict[str, float] = defaultdict(float)
    units: set[tuple[str, ...]] = set()
    for call in _by(rows, lambda row: (row["key"], row["call"])).values():
        sure = {row["point"]: row for row in call if _clears(row, points[row["point"]])}
        needs = next(iter(sure.values()))["needs"] if sure else []
        if needs and all(name in sure and sure[name]["needs"] == needs for name in needs):
            units.add(tuple(needs))
            for name in needs:
                saved[name] += _share(sure[name])
    for name, own in _by(rows, lambda row: row["point"]).items():
        point = points[name]
        point.calls = [list(unit) for unit in sorted(units) if name in unit]
        if point.calls:
            fees = sum(row["decider_cost"] or 0.0 for row in own)
            point.saving_per_task = (saved[name] - fees) / rows[0]["episodes"]
        elif point.threshold is not None:
            point.reason += "; but it saves no call until the step's other choices qualify too"


def _clears(row: Json, point: Point) -> bool:
    known = row["needs"] and row["confidence"] is not None and point.threshold is not None
    return bool(known and row["confidence"] >= point.threshold)
