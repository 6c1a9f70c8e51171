"""Writing logged runs to the lake: each once, under a repeat of its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from switchpoint.rollouts.importers.read import Found
from switchpoint.rollouts.importers.rows import ending_of, record
from switchpoint.rollouts.importers.survey import Survey, task_of
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import new_id
from switchpoint.schemas.setup import Setup, episode_key
from switchpoint.schemas.tables.core import CALLS, EPISODES, OUTCOME_CORRECTIONS, TASKS
from switchpoint.schemas.task import Task
from switchpoint.storage.database import Connection
from switchpoint.storage.journal import Journal, seal

AUTHOR = "import"

# Each stored run of the two versions, with the outcome that a log last gave it.
_STORED = f"""
SELECT
    key, json_extract_string(details, '$.run') AS run, repeat,
    coalesce(CASE WHEN ending <> 'no_outcome' THEN regraded END, ending)
FROM stored_episodes LEFT JOIN (
    SELECT key, arg_max(action, stored_at) AS regraded FROM stored_outcome_corrections
    WHERE author = '{AUTHOR}' GROUP BY key
) USING (key)
WHERE version IN (?, ?) ORDER BY ending <> 'no_outcome'
"""
# Also the calls of a run whose import was killed before its episode was written.
_ATTEMPTS = """
SELECT key, max(attempt) + 1 FROM (
    SELECT key, attempt FROM stored_calls WHERE called_at IS NULL
    UNION ALL SELECT key, attempt FROM stored_episodes
) ANTI JOIN (FROM stored_episodes WHERE ending <> 'no_outcome') USING (key) GROUP BY key
"""
_TASKS = """
SELECT task_id, digest, split, "group", features FROM stored_tasks WHERE source = ?
QUALIFY row_number() OVER (PARTITION BY task_id ORDER BY stored_at DESC) = 1
"""


class Stored(NamedTuple):
    key: str
    ending: str


class Writer:
    """`add` answers `added`, `regraded`, `known` (from an earlier import) or `duplicate`."""

    def __init__(
        self, con: Connection, journal: Journal, setup: Setup, arms: Sequence[Survey]
    ) -> None:
        self.repeats = 1
        self.changed_tasks: list[str] = []  # whose earlier runs are stale, as the prompt changed
        self._journal, self._setup, self._run_id = journal, setup, new_id()
        self._runs: dict[str, Stored] = {}
        self._finished: set[str] = set()
        versions = [setup.cheap_version, setup.strong_version]
        for key, run, repeat, ending in con.execute(_STORED, versions).fetchall():
            self._remember(run, Stored(key, ending), repeat)
        self._attempts: dict[str, int] = dict(con.execute(_ATTEMPTS).fetchall())
        self._tasks = {row[0]: row[1:] for row in con.execute(_TASKS, [setup.source]).fetchall()}
        self._trials = _shared_trials(arms)
        # A task keeps its stored prompt while any run has it, whichever file is read first.
        self._unchanged = {
            task_id
            for arm in arms
            for task_id, digest, _ in arm.runs.seen
            if self._tasks.get(task_id, (None,))[0] == digest
        }
        self._digests: dict[str, str] = {}
        self._met: set[str] = set()

    def add(self, arm: Survey, found: Found) -> str:
        run, task = found.run, task_of(found.run)
        digest, ending = self._settle(task), ending_of(run)
        version = self._setup.version_of(arm.arm)
        identity = jsontext.digest(digest, arm.arm, version, run.trial, run.messages)
        stored = self._runs.get(identity)
        # A run that was stored with no outcome is written again once the log has one.
        if stored and (stored.ending != "no_outcome" or ending == "no_outcome"):
            result = "duplicate" if identity in self._met else self._regrade(stored, task, found)
            self._met.add(identity)
            return result
        repeat, key = next(
            (repeat, key)
            for repeat in self._repeats(task.id, run.trial)
            if (key := episode_key(digest, arm.arm, version, repeat)) not in self._finished
        )
        tape = Tape(partial(self._journal.write, CALLS), key, task.id, self._run_id)
        tape.attempt = self._attempts.pop(key, 0)
        row = {"key": key, "task_id": task.id, "task_digest": digest, "arm": arm.arm}
        row_end = record(run, arm.arm, arm.model, tape) | {
            "version": version,
            "repeat": repeat,
            "attempt": tape.attempt,
            "ended": tape.attempt,
            "run_id": self._run_id,
            "details": jsontext.dumps({"log": found.place, "run": identity}).decode(),
        }
        self._journal.write(EPISODES, row | row_end)
        if ending == "no_outcome":
            self._attempts[key] = tape.attempt + 1
        self._remember(identity, Stored(key, ending), repeat)
        self._met.add(identity)
        if self._journal.due:
            seal(self._journal.lake, self._journal.rotate())
        return "added"

    def _remember(self, identity: str, stored: Stored, repeat: int) -> None:
        self._runs[identity] = stored
        self.repeats = max(self.repeats, repeat + 1)
        if stored.ending != "no_outcome":
            self._finished.add(stored.key)

    def _settle(self, task: Task) -> str:
        """The digest of the task with this id, whose first run in the import describes it."""
        if (digest := self._digests.get(task.id)) is not None:
            return digest
        row, stored = task.row(self._setup.source), self._tasks.pop(task.id, None)
        described = tuple(row[name] for name in ("digest", "split", "group", "features"))
        if stored and stored[0] != task.digest and task.id in self._unchanged:
            described = stored
        elif described != stored:
            self._journal.write(TASKS, row)
            if stored and stored[0] != task.digest:
                self.changed_tasks.append(task.id)
        return self._digests.setdefault(task.id, described[0])

    def _repeats(self, task_id: str, trial: int | None) -> Iterator[int]:
        """Trial i meets the other arm's trial i. Other runs pair up in the order of reading."""
        shared = self._trials.get(task_id, [])
        return count(shared.index(trial) if trial in shared else len(shared))

    def _regrade(self, stored: Stored, task: Task, found: Found) -> str:
        ending = ending_of(found.run)
        if ending in (stored.ending, "no_outcome"):
            return "known"
        row = {"key": stored.key, "task_id": task.id, "action": ending, "author": AUTHOR}
        self._journal.write(OUTCOME_CORRECTIONS, row | {"why": f"regraded in {found.place}"})
        return "regraded"


def _shared_trials(arms: Sequence[Survey]) -> dict[str, list[int]]:
    """By task, the trial numbers that both arms have, in order."""
    cheap, strong = (
        {(task_id, trial) for task_id, _, trial in arm.runs.seen if trial is not None}
        for arm in arms
    )
    shared = defaultdict(list)
    for task_id, trial in sorted(cheap & strong):
        shared[task_id].append(trial)
    return shared
