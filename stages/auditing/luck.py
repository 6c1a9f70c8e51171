"""How much of AB=01 is luck, as told by repeats of the same task."""

from pydantic import BaseModel

from switchpoint.storage.database import Connection, fetch

# Each pair, with the rates over its task's other repeats. The test split stays unseen.
_OTHERS = """
WITH counted AS (
    SELECT task_id, repeat, ab, (ab[1] = '1')::INTEGER AS cheap, (ab[2] = '1')::INTEGER AS strong
    FROM pairs WHERE split <> 'test'
), others AS (
    SELECT
        task_id, repeat, ab, cheap, count(*) OVER task - 1 AS n,
        (sum(cheap) OVER task - cheap) / n AS cheap_solves,
        1 - (sum(strong) OVER task - strong) / n AS strong_fails,
        (count(*) FILTER (ab = '01') OVER task - (ab = '01')::INTEGER) / n AS recurs
    FROM counted WINDOW task AS (PARTITION BY task_id) QUALIFY n > 0
)
"""
_SUMMARY = """
SELECT
    count(DISTINCT task_id) AS tasks,
    count(*) FILTER (ab = '01') AS pairs,
    1 - avg(recurs) FILTER (ab = '01') AS luck,
    avg(cheap_solves) FILTER (ab = '01') AS cheap_solves,
    avg(strong_fails) FILTER (ab = '01') AS strong_fails,
    avg((ab = '01')::INTEGER) AS rate,
    avg((1 - cheap) * cheap_solves) AS rate_against_itself
FROM others HAVING pairs > 0
"""


class Luck(BaseModel):
    """Over the training and development tasks that have repeats."""

    tasks: int
    pairs: int  # AB=01 pairs among them
    luck: float  # how often another repeat of such a pair's task is not AB=01
    cheap_solves: float  # how often Cheap succeeds in that other repeat
    strong_fails: float
    rate: float  # of AB=01 over all their pairs
    rate_against_itself: float  # what it would be with a second run of Cheap as Strong


def luck(con: Connection) -> Luck | None:
    return next((Luck(**row) for row in fetch(con, _OTHERS + _SUMMARY)), None)


def cheap_elsewhere(con: Connection) -> dict[tuple[str, int], float]:
    """For each AB=01 pair, Cheap's success over the other repeats of its task."""
    query = _OTHERS + "SELECT task_id, repeat, cheap_solves FROM others WHERE ab = '01'"
    return {(task, repeat): rate for task, repeat, rate in con.execute(query).fetchall()}
