"""One task's pairs, step by step, with the window and the evidence around it."""

from pydantic import BaseModel

from switchpoint.schemas.config import Mode
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import describe
from switchpoint.schemas.trajectory import Trajectory
from switchpoint.stages.corrections import history, unknown_task
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.storage.database import fetch
from switchpoint.storage.trajectories import read_trajectories

_EPISODES = """
SELECT key, arm, repeat, kept, style, ending, success, reason, detail, cost, checkpoints, signals
FROM episodes WHERE task_id = ? AND arm <> 'live' ORDER BY repeat, arm, kept, style
"""
_WINDOWS = """
SELECT repeat, a, b, status, source, reason, author, teacher_version, cost
FROM windows WHERE task_id = ?
"""


class ShownStep(BaseModel):
    """Cheap's step t is the evidence at checkpoint t, where that checkpoint exists."""

    step: int
    action: str
    reasoning: str | None
    observation: str | None
    in_window: bool = False
    signals: dict[str, float] = {}  # those of u(t) that are not 0
    risk: float | None = None  # R(t) under the current model


class ShownEpisode(BaseModel):
    ending: str
    reason: str | None
    detail: str | None
    cost: float | None
    opening: list[str]
    steps: list[ShownStep]


class ShownPair(BaseModel):
    repeat: int
    ab: str | None
    window: Json | None
    cheap: ShownEpisode | None
    strong: ShownEpisode | None
    forks: list[Json]


class Shown(BaseModel):
    task_id: str
    prompt: str
    split: str
    checkpoint: Mode
    pairs: list[ShownPair]
    corrections: list[Json]


def show(task_id: str, config: ProjectLike = None, *, repeat: int | None = None) -> Shown:
    """The task's current pairs: every repeat, or the one given."""
    project = Project.open(config)
    mode = project.sync().checkpoint
    con = project.connect()
    episodes = fetch(con, _EPISODES, [task_id])
    if not episodes:
        raise UserError(unknown_task(con, task_id))
    repeats = sorted({episode["repeat"] for episode in episodes})
    if repeat is not None and repeat not in repeats:
        raise UserError(f"task {task_id!r} has the repeats {repeats}, so not {repeat}")
    windows = {row.pop("repeat"): row for row in fetch(con, _WINDOWS, [task_id])}
    weights = dict(con.execute("SELECT diagnostic, w FROM weights").fetchall())
    stored = read_trajectories(con, (e["key"] for e in episodes if e["arm"] != "fork"), [task_id])
    pairs = [
        _pair([e for e in episodes if e["repeat"] == each], windows.get(each), stored, weights)
        for each in (repeats if repeat is None else [repeat])
    ]
    task = fetch(con, "SELECT task_id, prompt, split FROM tasks WHERE task_id = ?", [task_id])[0]
    return Shown(**task, checkpoint=mode, pairs=pairs, corrections=history(project, task_id))


def _pair(
    episodes: list[Json],
    window: Json | None,
    stored: dict[str, Trajectory],
    weights: dict[str, float],
) -> ShownPair:
    arms = {e["arm"]: e for e in episodes if e["arm"] != "fork"}
    shown = {arm: _episode(e, stored[e["key"]]) for arm, e in arms.items()}
    if "cheap" in arms:
        _add_evidence(shown["cheap"].steps, arms["cheap"], window, weights)
    outcomes = [arms.get(arm, {}).get("success") for arm in ("cheap", "strong")]
    columns = ("kept", "style", "ending", "cost")
    return ShownPair(
        repeat=episodes[0]["repeat"],
        ab=None if None in outcomes else "".join(str(int(bool(won))) for won in outcomes),
        window=window,
        cheap=shown.get("cheap"),
        strong=shown.get("strong"),
        forks=[{name: e[name] for name in columns} for e in episodes if e["arm"] == "fork"],
    )


def _episode(row: Json, trajectory: Trajectory) -> ShownEpisode:
    steps = [
        ShownStep(step=s.number, action=s.action, reasoning=s.reasoning, observation=s.observation)
        for s in trajectory.steps
    ]
    opening = [f"{message.get('role')}: {describe(message)}" for message in trajectory.opening]
    told = {name: row[name] for name in ("ending", "reason", "detail", "cost")}
    return ShownEpisode(**told, opening=opening, steps=steps)


def _add_evidence(
    steps: list[ShownStep], episode: Json, window: Json | None, weights: dict[str, float]
) -> None:
    series = {signal["name"]: signal["values"] or [] for signal in episode["signals"] or ()}
    for step in steps:
        if (t := step.step) > episode["checkpoints"]:
            return
        step.in_window = bool(window and window["a"] and window["a"] <= t <= window["b"])
        step.signals = {name: u[t - 1] for name, u in series.items() if t <= len(u) and u[t - 1]}
        if weights:
            step.risk = sum(
                w * sum(filter(None, series.get(d, [])[:t])) for d, w in weights.items()
            )
