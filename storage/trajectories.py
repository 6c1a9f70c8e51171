"""Stored calls, rebuilt into requests, replies and observations."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, observation_in
from switchpoint.schemas.trajectory import Call, Step, Trajectory
from switchpoint.storage.database import Connection, fetch, listed


def read_calls(
    con: Connection, keys: Iterable[str], columns: str, tasks: Iterable[str] | None = None
) -> dict[str, list[Json]]:
    """These columns of the calls of each key's last attempt, in the order of their replies.

    Calls lie in the order of their tasks. Given the keys' `tasks`, most of a lake is skipped.
    """
    if not (wanted := set(keys)):
        return {}
    query = f"SELECT key, attempt, call, {columns} FROM stored_calls WHERE key IN {listed(wanted)}"
    rows = fetch(con, query if tasks is None else f"{query} AND task_id IN {listed(tasks)}")
    rows.sort(key=lambda row: (row["key"], row["attempt"], row["call"]))
    attempts = groupby(rows, lambda row: (row["key"], row["attempt"]))
    return {key: list(calls) for (key, _), calls in attempts}


def read_trajectories(
    con: Connection, keys: Iterable[str], tasks: Iterable[str] | None = None
) -> dict[str, Trajectory]:
    """The trajectory of each episode key; one that made no call has no steps."""
    keys = list(keys)
    columns = "step, is_step, role, fault, new_messages, message_runs, params, note, raw"
    stored = read_calls(con, keys, f"{columns}, action, reasoning", tasks)
    return {key: _trajectory(key, stored.get(key, [])) for key in keys}


def _trajectory(key: str, rows: list[Json]) -> Trajectory:
    steps = []
    for (number, role), group in groupby(_calls(rows), lambda c: (c[0]["step"], c[0]["role"])):
        together = list(group)
        action = "\n".join(row["action"] or "" for row, _ in together)
        calls = [call for _, call in together]
        steps.append(Step(number, role, action, together[0][0]["reasoning"], None, calls))
    for step, following in pairwise(steps):
        if following.number == step.number + 1:
            step.observation = observation_in(following.calls[0].messages)
    return Trajectory(key, steps[0].calls[0].messages if steps else [], steps)


def _calls(rows: list[Json]) -> Iterator[tuple[Json, Call]]:
    known: list[Message] = []
    params: Json = {}
    for row in rows:
        known += jsontext.loads(row["new_messages"])
        if row["params"] is not None:
            params = jsontext.loads(row["params"])
        if row["is_step"] and row["fault"] is None:
            runs = row["message_runs"]
            messages = [m for a, b in zip(runs[::2], runs[1::2], strict=True) for m in known[a:b]]
            reply = jsontext.loads(row["raw"])["choices"][0]["message"]
            note = jsontext.loads(row["note"]) if row["note"] else None
            yield row, Call(row["call"], messages, params, reply, note)
