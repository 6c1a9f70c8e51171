"""What a collection would take, projected from the episodes collected so far."""

import math
from typing import Literal

from pydantic import BaseModel

from switchpoint.schemas.config import Config
from switchpoint.schemas.endpoint import Price
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Usage
from switchpoint.stages.collect import CollectPlan, plan_collect
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import recent_charges
from switchpoint.stages.versions import wanted_setup
from switchpoint.storage.database import Connection, fetch

# Means an episode, by role. Before an edited arm has run, its earlier versions stand in for it.
_MEANS = """
WITH ended AS (
    FROM all_episodes WHERE arm = $arm AND ending <> 'no_outcome' AND seconds IS NOT NULL
), basis AS (
    FROM ended QUALIFY version = $version OR NOT bool_or(version = $version) OVER ()
), n AS (
    SELECT count(*) AS episodes, avg(seconds) AS seconds FROM basis
)
SELECT role, episodes, n.seconds, count(*) / episodes AS calls,
    sum(coalesce(input_tokens, estimated_input_tokens, 0)) / count(*) AS input,
    sum(coalesce(output_tokens, estimated_output_tokens, 0)) / count(*) AS output,
    sum(coalesce(cached_tokens, 0)) / count(*) AS cached,
    sum(coalesce(cache_write_tokens, 0)) / count(*) AS cache_write
FROM stored_calls SEMI JOIN basis USING (key, attempt), n GROUP BY role, episodes, n.seconds
"""
_LATER = """
SELECT count(*) FILTER (ab = '01' AND split = 'train') / count(*) AS share,
    (SELECT avg(cost) FROM labels) AS cost,
    (
        SELECT sum(cost) FROM calls
        WHERE key IN (SELECT key FROM episodes WHERE arm IN ('fork', 'live'))
    ) / count(*) AS forks
FROM pairs HAVING count(*) > 0
"""


class ArmProjection(BaseModel):
    """Side calls are included. `ceiling` assumes that every episode takes `max_steps`."""

    arm: str
    episodes: int
    basis: Literal["history", "ceiling"]
    history: int  # the episodes that the means come from
    calls: int
    cost: float | None
    hours: float | None


class Projection(CollectPlan):
    """Estimates, never measurements. None means that nothing collected tells."""

    arms: list[ArmProjection]
    calls: int
    cost: float | None
    hours: float | None
    labels: int | None  # new training AB=01 pairs to expect, which `label` would pay for
    labels_cost: float | None
    forks_cost: float | None  # what `evaluate` would pay for these pairs, at its rate so far
    cap: float | None
    cap_left: float | None
    days: int | None  # of the cap that it takes


def project_collect(
    config: ProjectLike = None, *, limit: int | None = None, retry: bool = False
) -> Projection:
    """It writes nothing and calls no model."""
    project = Project.open(config)
    plan, con = plan_collect(project, limit=limit, retry=retry), project.connect()
    setup = wanted_setup(project.config, project.setup(con))
    arms = [
        _arm(project.config, con, arm, setup.version_of(arm), episodes)
        for arm, episodes in plan.episodes.items()
    ]
    costs, hours = [arm.cost for arm in arms], [arm.hours for arm in arms]
    cost = None if None in costs else sum(filter(None, costs))
    cap = project.config.budget.per_day
    recent = sum(amount for _, amount in recent_charges(project))
    later = next(iter(fetch(con, _LATER)), None)
    labels = round(plan.pairs * later["share"]) if later else None
    return Projection(
        **dict(plan),
        arms=arms,
        calls=sum(arm.calls for arm in arms),
        cost=cost,
        hours=None if None in hours else max(hour or 0.0 for hour in hours),
        labels=labels,
        labels_cost=labels * later["cost"] if later and later["cost"] is not None else None,
        forks_cost=plan.pairs * later["forks"] if later and later["forks"] else None,
        cap=cap,
        cap_left=None if cap is None else max(cap - recent, 0.0),
        days=math.ceil(cost / cap) if cost and cap else None,
    )


def _arm(config: Config, con: Connection, arm: str, version: str, episodes: int) -> ArmProjection:
    means = fetch(con, _MEANS, {"arm": arm, "version": version})
    if not means:
        price, calls = config.endpoint(arm).price or Price(), episodes * config.max_steps
        known = price == Price(call=price.call) or not episodes
        return ArmProjection(
            arm=arm,
            episodes=episodes,
            basis="ceiling",
            history=0,
            calls=calls,
            cost=calls * price.call if known else None,
            hours=None if episodes else 0.0,
        )
    at_once = min(config.endpoint(arm).concurrency, config.max_episodes or math.inf)
    return ArmProjection(
        arm=arm,
        episodes=episodes,
        basis="history",
        history=means[0]["episodes"],
        calls=round(episodes * sum(role["calls"] for role in means)),
        cost=episodes * sum(role["calls"] * _call_cost(config, role) for role in means),
        hours=math.ceil(episodes / at_once) * means[0]["seconds"] / 3600,
    )


def _call_cost(config: Config, means: Json) -> float:
    endpoint = config.endpoints.get(means["role"])
    usage = Usage(*(means[name] for name in ("input", "output", "cached", "cache_write")))
    return endpoint.price.of(usage) if endpoint and endpoint.price else 0.0
