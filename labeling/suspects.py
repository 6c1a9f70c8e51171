"""Which windows deserve a second look, and why.

A score is a sum of evidence against a window, on the scale of log odds. It orders the work of
whoever reads them, and is no probability.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

UNLIKELY = 1 / 3  # of the chance that a blind guess would have
HABIT = 0.8  # the share of windows that start at the first checkpoint
_LEAST_FOR_HABIT = 3
_LEAST_CHANCE = 1e-4

POINTS = {
    "disputed": 2.0,
    "forks_disagree": 2.0,
    "whole_episode": 1.5,
    "first_step": 1.0,
    "no_signal": 1.0,
    # Such a pair is fitted over its whole episode, which harms less than a wrong window.
    "invalid": 1.0,
    "abstained": 1.0,
    "refused": 1.0,
    "luck": 0.5,
}


@dataclass
class Window:
    """A teacher's window, with what is known about it."""

    task_id: str
    repeat: int
    status: str
    a: int | None
    b: int | None
    checkpoints: int
    reason: str
    signal_inside: bool | None = None
    chance: float | None = None  # of this place for it, by models fitted without it
    second: tuple[int, int] | None = None  # a second opinion's window
    rescued_inside: bool | None = None
    rescued_outside: bool | None = None
    cheap_elsewhere: float | None = None  # Cheap's success over the task's other repeats


class Suspect(BaseModel):
    rank: int = 0
    task_id: str
    repeat: int
    status: str
    a: int | None
    b: int | None
    checkpoints: int
    score: float
    chance: float | None
    flags: list[str]
    why: list[str]
    reason: str


def rank(windows: Sequence[Window]) -> list[Suspect]:
    """Every window, the most suspect first."""
    habit = first_step_habit(windows)
    judged = [_judge(window, habit) for window in windows]
    judged.sort(key=lambda suspect: (-suspect.score, suspect.task_id, suspect.repeat))
    for place, suspect in enumerate(judged, 1):
        suspect.rank = place
    return judged


def first_step_habit(windows: Sequence[Window]) -> float | None:
    """The share of windows that start at checkpoint 1, if nearly all that had a choice do."""
    starts = [w.a == 1 for w in windows if w.status == "ok" and w.checkpoints > 1]
    if len(starts) < _LEAST_FOR_HABIT or sum(starts) < HABIT * len(starts):
        return None
    return sum(starts) / len(starts)


def _judge(window: Window, habit: float | None) -> Suspect:
    findings = dict(_findings(window, habit))
    score = sum(POINTS[flag] for flag in findings)
    if window.chance is not None and window.a and window.b:
        blind = (window.b - window.a + 1) / window.checkpoints
        score += math.log(blind / max(window.chance, _LEAST_CHANCE))
        if window.chance < UNLIKELY * blind:
            why = f"models fitted without it give it {window.chance:.1%}, a guess {blind:.0%}"
            findings = {"unlikely": why} | findings
    shown = {name: value for name, value in vars(window).items() if name in Suspect.model_fields}
    return Suspect(**shown, score=round(score, 3), flags=[*findings], why=[*findings.values()])


def _findings(window: Window, habit: float | None) -> Iterator[tuple[str, str]]:
    a, b = window.a, window.b
    if a is None or b is None:
        told = {"abstained": "the teacher abstained", "refused": "the teacher's server refused it"}
        yield window.status, told.get(window.status, "the teacher's reply is invalid")
        return
    if window.checkpoints > 1:
        if (a, b) == (1, window.checkpoints):
            yield "whole_episode", "it covers the whole episode"
        if a == 1 and habit:
            yield "first_step", f"it starts at the first step, as {habit:.0%} of windows do"
        elif b == 1:
            yield "first_step", "it is the first step alone"
    if window.signal_inside is False:
        yield "no_signal", "no diagnostic fires inside it"
    if window.second and (window.second[0] > b or window.second[1] < a):
        yield "disputed", "a second opinion marks {} to {}".format(*window.second)
    if window.rescued_inside is False and window.rescued_outside:
        yield "forks_disagree", "a fork inside it failed, and one outside it succeeded"
    if (window.cheap_elsewhere or 0) >= 0.5:
        yield "luck", f"Cheap solves {window.cheap_elsewhere:.0%} of this task's other repeats"
