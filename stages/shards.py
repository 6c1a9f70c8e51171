"""From wanted jobs to shards of work, leaving out what the lake already has."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice

from switchpoint.rollouts.job import Bundle, Job, Shard, Work
from switchpoint.rollouts.tape import RESUME_COLUMNS
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.setup import Setup
from switchpoint.schemas.task import Task
from switchpoint.stages.prefixes import lend
from switchpoint.storage.database import Connection, fetch, listed
from switchpoint.storage.trajectories import read_calls

Jobs = Iterable[Job | Sequence[Job]]  # a sequence is a bundle

# Episodes that were begun and have no outcome yet.
UNFINISHED = """
SELECT key, task_id, ended, reason FROM episode_states WHERE NOT finished
UNION ALL
SELECT DISTINCT key, task_id, 0, NULL FROM stored_calls ANTI JOIN stored_episodes USING (key)
WHERE is_step OR role <> 'teacher'
"""


def tasks_by_id(con: Connection, ids: Iterable[str]) -> dict[str, Task]:
    rows = fetch(con, f"FROM tasks WHERE task_id IN {listed(ids)}")
    return {row["task_id"]: Task.from_row(row) for row in rows}


def shards(
    con: Connection,
    setup: Setup,
    strong: Endpoint,
    jobs: Jobs,
    size: int,
    usual_cost: float | None,
    vetted: bool,
) -> Iterator[Shard]:
    """`vetted` jobs are known to be wanted and distinct, which saves a look-up a shard."""
    unfinished = {row["key"]: row for row in fetch(con, UNFINISHED)}
    groups = ((item,) if isinstance(item, Job) else item for item in jobs)
    seen: set[str] = set()
    for number in count(1):
        batch = [[Work(job, job.key(setup)) for job in group] for group in islice(groups, size)]
        if not batch:
            return
        if not vetted:
            seen |= _settled(con, [work.key for works in batch for work in works])
            batch = [list(_unseen(works, seen)) for works in batch]
        every = [work for works in batch for work in works]
        _add_history(con, every, unfinished)
        lend(con, setup, strong, [work for work in every if work.job.arm == "fork"])
        bundles = [Bundle(works, _begun(works, unfinished)) for works in batch if works]
        if bundles:
            yield Shard(number, setup, bundles, usual_cost)


def _settled(con: Connection, keys: list[str]) -> set[str]:
    query = f"SELECT key FROM episode_states WHERE (finished OR given_up) AND key IN {listed(keys)}"
    return {row["key"] for row in fetch(con, query)}


def _unseen(works: list[Work], seen: set[str]) -> Iterator[Work]:
    for work in works:
        if work.key not in seen:
            seen.add(work.key)
            yield work


def _begun(works: list[Work], unfinished: dict[str, Json]) -> bool:
    lone_arm = len(works) == 1 and works[0].job.arm in ("cheap", "strong")
    return lone_arm or any(work.stored for work in works if work.key in unfinished)


def _add_history(con: Connection, works: list[Work], unfinished: dict[str, Json]) -> None:
    begun = [work for work in works if work.key in unfinished]
    tasks = (work.job.task.id for work in begun)
    stored = read_calls(con, (work.key for work in begun), RESUME_COLUMNS, tasks)
    for work in begun:
        work.ended, work.last_reason = unfinished[work.key]["ended"], unfinished[work.key]["reason"]
        work.stored = stored.get(work.key, [])
