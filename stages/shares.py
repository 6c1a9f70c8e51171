"""Dividing a run among workers, and reckoning up after one of them."""

from datetime import UTC, datetime

from switchpoint.endpoints.budget import Purse
from switchpoint.rollouts.job import Shard, Tally
from switchpoint.schemas.clock import now
from switchpoint.schemas.config import Config
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.tables.core import HOLDS
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.stages.shards import shards
from switchpoint.storage.database import listed, scalar


def rolled(config: Config) -> dict[str, Endpoint]:
    """The endpoints that episodes call."""
    return {role: endpoint for role, endpoint in config.endpoints.items() if role != "teacher"}


def split_concurrency(config: Config, workers: int) -> list[Config]:
    """A config a worker, whose limits add up to this one's; fewer where a limit is too low."""
    limits = [endpoint.concurrency for endpoint in rolled(config).values()]
    count = min(workers, *limits, config.max_episodes or workers)

    def of_worker(slot: int) -> Config:
        def part(limit: int) -> int:
            return (limit + slot) // count

        shared = {
            role: endpoint.model_copy(update={"concurrency": part(endpoint.concurrency)})
            for role, endpoint in rolled(config).items()
        }
        sides = {name: shared.pop(f"side:{name}") for name in config.side}
        most = config.max_episodes and part(config.max_episodes)
        return config.model_copy(update={**shared, "side": sides, "max_episodes": most})

    return [of_worker(slot) for slot in range(count)]


def remainder(project: Project, shard: Shard) -> Shard | None:
    """What the lake still lacks of a shard, with the stored replies to resume from."""
    jobs = [[work.job for work in bundle.works] for bundle in shard.bundles]
    rest = next(
        shards(
            project.connect(),
            shard.setup,
            project.config.endpoint("strong"),
            jobs,
            len(jobs),
            shard.usual_cost,
            False,
        ),
        None,
    )
    if rest:
        rest.number = shard.number
    return rest


def stored_of(project: Project, shard: Shard, run_id: str, began: float) -> tuple[Tally, float]:
    """The endings and the spend that the lake has of a shard begun at this Unix time."""
    con, tally = project.connect(), Tally()
    before = {work.key: work.ended for bundle in shard.bundles for work in bundle.works}
    among = f"run_id = ? AND key IN {listed(before)}"
    query = f"SELECT key, ended, arm, ending, reason FROM stored_episodes WHERE {among}"
    for key, ended, arm, ending, reason in con.execute(query, [run_id]).fetchall():
        tally.endings[arm, ending, reason] += ended >= before[key]
    since = datetime.fromtimestamp(began, UTC).replace(tzinfo=None)
    query = f"SELECT sum(cost) FROM calls WHERE {among} AND called_at >= ?"
    return tally, scalar(con, query, [run_id, since]) or 0.0


def book_unconfirmed(session: Session, amount: float) -> None:
    """Count against the cap what a lost machine spent and never stored."""
    row = {"role": "lost worker", "held_at": now(), "amount": amount, "run_id": session.run_id}
    session.lake.append(HOLDS, [row])


def catch_up(purse: Purse, charged: float) -> None:
    """Tell the purse of earlier runs' spend that has only now reached the lake."""
    spent = purse.spent
    if purse.cap - charged < purse.left:
        purse.charge(purse.left - (purse.cap - charged))
    purse.spent = spent
