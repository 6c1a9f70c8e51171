"""The recorded replies that a fork replays instead of buying."""

from dataclasses import replace

from switchpoint.policy.handover import hand_over
from switchpoint.rollouts.job import Job, Work
from switchpoint.rollouts.tape import REPLAY_COLUMNS, recordings
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.messages import reply_places
from switchpoint.schemas.setup import Setup
from switchpoint.schemas.trajectory import Trajectory
from switchpoint.storage.database import Connection, listed
from switchpoint.storage.trajectories import read_calls, read_trajectories

_ENDED = """
SELECT key, coalesce(primer, 0) FROM stored_episodes
WHERE (arm = 'cheap' OR ending <> 'no_outcome') AND key IN {keys} AND task_id IN {tasks}
"""


def is_trimmed_fork(job: Job) -> bool:
    return job.arm == "fork" and job.style == "trimmed"


def lend(con: Connection, setup: Setup, strong: Endpoint, forks: list[Work]) -> None:
    """Give each fork Cheap's prefix and, where it would ask Strong the same, its twin's replies."""
    parents = {work.key: Job(work.job.task, "cheap", work.job.repeat).key(setup) for work in forks}
    twins = _twins(con, setup, strong, forks, parents)
    tasks = (work.job.task.id for work in forks)
    stored = read_calls(con, [*parents.values(), *twins.values()], REPLAY_COLUMNS, tasks)
    for work in forks:
        kept = work.job.kept or 0
        proposal = kept + 1 if setup.checkpoint == "proposal" else None
        prefix = [
            row
            for row in stored.get(parents[work.key], [])
            if row["step"] <= kept or (row["is_step"] and row["step"] == proposal)
        ]
        work.borrowed = recordings(prefix + stored.get(twins.get(work.key, ""), []))


def _twins(
    con: Connection, setup: Setup, strong: Endpoint, forks: list[Work], parents: dict[str, str]
) -> dict[str, str]:
    """By fork: the finished fork in the other style, if trimming changed none of its requests."""
    others = {
        work.key: replace(work.job, style="raw" if is_trimmed_fork(work.job) else "trimmed")
        for work in forks
        if not work.stored and work.job.style != "restart"
    }
    if not others:
        return {}
    twins = {key: job.key(setup) for key, job in others.items()}
    keys, tasks = [*twins.values(), *parents.values()], [job.task.id for job in others.values()]
    primers = dict(con.execute(_ENDED.format(keys=listed(keys), tasks=listed(tasks))).fetchall())
    played = read_trajectories(con, (twin for twin in twins.values() if twin in primers), tasks)
    return {
        key: twin
        for key, twin in twins.items()
        if twin in played
        and _untrimmed(played[twin], others[key].kept or 0, primers.get(parents[key], 0), strong)
    }


def _untrimmed(fork: Trajectory, kept: int, primer: int, strong: Endpoint) -> bool:
    checked = None
    for call in (call for step in fork.steps for call in step.calls):
        turns = reply_places(call.messages)
        cheaps = (
            call.messages[: turns[primer + kept]] if len(turns) > primer + kept else call.messages
        )
        if cheaps != checked:  # an agent that only appends has one prefix
            checked = cheaps
            raw = hand_over(cheaps, kept, "raw", strong, primer)
            if raw != hand_over(cheaps, kept, "trimmed", strong, primer):
                return False
    return True
