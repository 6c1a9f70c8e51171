"""Users' corrections of windows and outcomes: appended, attributed and reversible."""

import difflib
import getpass
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel

from switchpoint.labeling.answer import step_before
from switchpoint.labeling.corrections import Correction, read_corrections
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.tables.core import OUTCOME_CORRECTIONS
from switchpoint.schemas.tables.labels import WINDOW_CORRECTIONS
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.storage.database import Connection, fetch, listed
from switchpoint.storage.export import inert
from switchpoint.storage.rows import row_error

_EPISODES = """
SELECT e.task_id, e.repeat, e.arm, e.key, e.split, e.checkpoints, e.success, e.corrected,
    e.ending, stored.ending AS stored_ending, stored.reason AS stored_reason
FROM episodes e JOIN all_episodes stored USING (key) WHERE e.arm IN ('cheap', 'strong')
"""
_WINDOWS = "SELECT cheap_key, a, b, status, source, reason FROM windows"
_ERRORS_SHOWN = 10


class Corrected(BaseModel):
    stored: list[Correction]
    unchanged: int  # they say what the lake says already
    notes: list[str]
    dry_run: bool = False


def correct(
    corrections: Correction | Sequence[Correction] | str | Path,
    config: ProjectLike = None,
    *,
    author: str | None = None,
    dry_run: bool = False,
) -> Corrected:
    """Store corrections, or those in a file: all of them, or none if any is wrong."""
    project = Project.open(config)
    wanted, place = _numbered(corrections)
    project.sync()
    book = _Book(project, author, {correction.task_id for _, correction in wanted})
    errors = {}
    # Outcomes go first, as they decide which pairs have a window at all.
    for line, correction in sorted(wanted, key=lambda item: item[1].arm is None):
        try:
            book.enter(correction)
        except ValueError as error:
            errors[line] = place(line, str(error))
    if errors:
        shown = [str(errors[line]) for line in sorted(errors)[:_ERRORS_SHOWN]]
        summary = [f"Nothing was stored; rows in error: {len(errors):,}."] * (len(wanted) > 1)
        raise UserError("\n".join(shown + summary))
    if not dry_run:
        project.lake.append(OUTCOME_CORRECTIONS, book.outcome_rows)
        project.lake.append(WINDOW_CORRECTIONS, book.window_rows)
    return Corrected(
        stored=book.stored,
        unchanged=len(wanted) - len(book.stored),
        notes=sorted(book.notes),
        dry_run=dry_run,
    )


def history(config: ProjectLike = None, task_id: str | None = None) -> list[Json]:
    """Rows of the `corrections` view, oldest first."""
    query = "FROM corrections WHERE $task IS NULL OR task_id = $task ORDER BY made_at, task_id"
    return fetch(Project.open(config).connect(), query, {"task": task_id})


def unknown_task(con: Connection, task_id: str) -> str:
    """Why the lake has nothing of this task, for an error message."""
    known = _task_ids(con)
    if task_id in known:
        return f"task {task_id!r} has no episode yet"
    close = difflib.get_close_matches(task_id[:200], known[:20_000], n=1, cutoff=0.8)
    return f"the lake has no task {task_id!r:.200}" + "".join(f"; did you mean {c}?" for c in close)


def _task_ids(con: Connection) -> list[str]:
    return [name for (name,) in con.execute("SELECT task_id FROM tasks").fetchall()]


def _numbered(
    corrections: Correction | Sequence[Correction] | str | Path,
) -> tuple[list[tuple[int, Correction]], Callable[[int, str], object]]:
    if isinstance(corrections, str | Path):
        path = Path(corrections)
        return read_corrections(path), lambda line, cause: row_error(path, line, cause)
    given = [corrections] if isinstance(corrections, Correction) else corrections
    return list(enumerate(given)), lambda line, cause: cause


class _Book:
    """The pairs of the `named` tasks, as the corrections entered so far leave them."""

    def __init__(self, project: Project, author: str | None, named: set[str]) -> None:
        self.con, self.author = project.connect(), author or _login()
        self.mode = project.setup(self.con).checkpoint
        self.pairs: dict[str, dict[int, dict[str, Json]]] = {}
        # An exported id that looks like a formula comes back with its apostrophe.
        tasks = listed(t for t in _task_ids(self.con) if t in named or inert(t) in named)
        for row in fetch(self.con, f"{_EPISODES} AND e.task_id IN {tasks}"):
            self.pairs.setdefault(row["task_id"], {}).setdefault(row["repeat"], {})[row["arm"]] = (
                row
            )
        self.ids = {inert(name): name for name in self.pairs} | {name: name for name in self.pairs}
        windows = fetch(self.con, f"{_WINDOWS} WHERE task_id IN {tasks}")
        self.windows = {row["cheap_key"]: row for row in windows}
        self.entered: dict[tuple[str, int, str | None], Correction] = {}
        self.stored: list[Correction] = []
        self.outcome_rows: list[Json] = []
        self.window_rows: list[Json] = []
        self.notes: set[str] = set()
        self.unknown = 0

    def enter(self, correction: Correction) -> None:
        """Raises ValueError with the cause."""
        if (task := self.ids.get(correction.task_id)) is None:
            self.unknown += 1
            hinted = self.unknown <= _ERRORS_SHOWN
            raise ValueError(
                unknown_task(self.con, correction.task_id) if hinted else "no such task"
            )
        repeat = self._repeat(task, correction)
        author = correction.author or self.author
        change = correction.model_copy(update={"task_id": task, "repeat": repeat, "author": author})
        if (earlier := self.entered.setdefault((task, repeat, change.arm), change)) is not change:
            if (earlier.action, earlier.a, earlier.b) != (change.action, change.a, change.b):
                raise ValueError(f"task {task!r} is corrected twice, in different ways")
            return
        pair = self.pairs[task][repeat]
        if row := (self._outcome(pair, change) if change.arm else self._window(pair, change)):
            rows = self.outcome_rows if change.arm else self.window_rows
            rows.append(row | {"task_id": task, "author": author, "why": change.why})
            self.stored.append(change.model_copy(update={"action": row["action"]}))

    def _repeat(self, task: str, correction: Correction) -> int:
        repeats = self.pairs[task]
        if correction.repeat is not None:
            if correction.repeat not in repeats:
                raise ValueError(f"task {task!r} has no repeat {correction.repeat}")
            return correction.repeat
        rescued = [] if correction.arm else [r for r, pair in repeats.items() if _ab(pair) == "01"]
        if len(choices := sorted(rescued or repeats)) > 1:
            raise ValueError(
                f"task {task!r} has the repeats {choices}; say which `repeat` you mean"
            )
        return choices[0]

    def _outcome(self, pair: dict[str, Json], change: Correction) -> Json | None:
        if (episode := pair.get(change.arm or "")) is None:
            raise ValueError(f"task {change.task_id!r} has no episode on {change.arm}")
        reason, action = episode["stored_reason"], change.action
        if episode["stored_ending"] == "no_outcome" and reason != "agent_error":
            raise ValueError(
                f"task {change.task_id!r} did not finish on {change.arm} ({reason}), so it has "
                "no outcome to correct; `switchpoint collect --retry` runs it again"
            )
        ending = {"undo": episode["stored_ending"], "exclude": "no_outcome"}.get(
            action or "", action
        )
        changes = episode["corrected"] if action == "undo" else ending != episode["ending"]
        if not changes:
            return None
        episode["success"] = None if ending == "no_outcome" else ending == "success"
        return {"key": episode["key"], "action": action}

    def _window(self, pair: dict[str, Json], change: Correction) -> Json | None:
        if (ab := _ab(pair)) != "01":
            state = "lacks an outcome" if "-" in ab else f"is AB={ab}"
            raise ValueError(f"task {change.task_id!r} {state}; only AB=01 pairs have a window")
        cheap = pair["cheap"]
        now = self.windows.get(cheap["key"], {})
        action = _window_action(change, now)
        if action is None:
            return None
        row = {"cheap_key": cheap["key"], "action": action}
        if cheap["split"] != "train":
            self.notes.add("Windows outside the training split are kept, but never fitted.")
        if change.a is None or change.b is None:
            return row
        if not 1 <= change.a <= change.b <= cheap["checkpoints"]:
            has = (
                f"checkpoints 1 to {cheap['checkpoints']}"
                if cheap["checkpoints"]
                else "no checkpoint"
            )
            raise ValueError(f"task {change.task_id!r} has {has}, so not {change.a} to {change.b}")
        first, last = (step_before(checkpoint, self.mode) for checkpoint in (change.a, change.b))
        return row | {"first_step": first, "last_step": last}


def _window_action(change: Correction, now: Json) -> str | None:
    """What to store, or None if nothing would change."""
    manual, same = (
        now.get("source") == "manual",
        (now.get("a"), now.get("b")) == (change.a, change.b),
    )
    if change.action is None:  # a row of an exported table, edited or not
        if not same and change.a is None:
            raise ValueError("a and b are empty; to drop the window, write the action `reject`")
        return None if same else "set"
    if change.action == "undo":
        return "undo" if manual else None
    done = manual and same and now["reason"] == change.why
    return None if done else change.action


def _ab(pair: dict[str, Json]) -> str:
    outcomes = (pair.get(arm, {}).get("success") for arm in ("cheap", "strong"))
    return "".join("-" if outcome is None else str(int(outcome)) for outcome in outcomes)


def _login() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "unknown"
