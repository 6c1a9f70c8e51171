"""What every log reader yields: one run of one model on one task, as OpenAI messages."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Usage
from switchpoint.storage.rows import as_number

_PASSED = {"true", "yes", "success", "succeeded", "pass", "passed", "correct", "resolved", "solved"}
_FAILED = {"false", "no", "failure", "fail", "failed", "incorrect", "wrong", "unresolved"}
# Errors that the model brings on itself. Any other error is taken for the infrastructure's.
_OWN_LIMIT = re.compile(
    r"context[ _]?(length|window)|prompt is too long|(step|turn)[ _]?limit"
    r"|max(imum)?[ _]?(number of )?(steps|turns|iterations)",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Call:
    """One model call. Its request is `messages[start:reply]` and its answer `messages[reply]`."""

    reply: int
    start: int = 0
    usage: Usage | None = None
    cost: float | None = None
    logprobs: Json | None = None  # in OpenAI's shape
    finish_reason: str | None = None
    signals: dict[str, float] = field(default_factory=dict)  # seen when the reply was executed


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a run ended. `success` is None when the log does not tell how the model did."""

    success: bool | None
    score: float | None = None
    reason: str | None = None


@dataclass(slots=True)
class Run:
    """A logged episode. With no `task_id`, its prompt identifies the task."""

    task_id: str | None
    prompt: str
    messages: list[Json]
    calls: list[Call]
    verdict: Verdict
    model: str | None = None
    trial: int | None = None
    tools: list[Json] | None = None
    max_steps: int | None = None
    split: str | None = None
    group: str | None = None
    features: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reading:
    """The user's choices about how logs are read."""

    fields: Mapping[str, str] = field(default_factory=dict)
    pass_mark: float = 1.0
    scorer: str | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """The file that a document came from."""

    path: Path
    reading: Reading
    reports: Callable[[], Mapping[Path, bool]]  # outcomes that lie in other files, by run


# A label for each run of a document and a function that builds it, so that one fails alone.
Runs = Iterator[tuple[str, Callable[[], Run]]]


def judge(value: object, reading: Reading) -> Verdict:
    """The verdict that a logged flag, word or score stands for."""
    if value is None or value == "" or (isinstance(value, float) and not math.isfinite(value)):
        return Verdict(None, reason="the log has no outcome")
    word = str(value).strip().lower()
    if word in _PASSED or word in _FAILED:
        return Verdict(word in _PASSED)
    try:
        score = as_number(value)
    except ValueError:
        return Verdict(None, reason=f"the outcome {value!r:.60} is neither a flag nor a score")
    # Graders that sum fractions reach 0.9999999 for full marks.
    return Verdict(score >= reading.pass_mark - 1e-6, score)


def after_error(verdict: Verdict, error: object) -> Verdict:
    """The verdict once a logged error is weighed: harnesses often score an outage as 0."""
    if not error:
        return verdict
    text = " ".join(str(error).split())
    if _OWN_LIMIT.search(text):
        return Verdict(bool(verdict.success), verdict.score, text[:200])
    return Verdict(None, reason=text[:200])


def pick_score(scores: Mapping[str, Any], reading: Reading) -> Any:
    """The one of several named scores that decides the outcome."""
    if not scores:
        return None
    if reading.scorer and reading.scorer in scores:
        return scores[reading.scorer]
    if len(scores) == 1:
        return next(iter(scores.values()))
    if reading.scorer is None and "reward" in scores:
        return scores["reward"]
    raise ValueError(f"it has the scores {', '.join(scores)}; name one with --scorer")


def dig(value: Any, path: str) -> Any:
    """The value at a dotted path such as `info.scores.0`, or None."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for part in path.split("."):
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", part):
            value = value[int(part)] if -len(value) <= int(part) < len(value) else None
        else:
            return None
    return value


def amount(value: object) -> float | None:
    """A logged cost or count, or None where it is missing or makes no sense."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return float(value)
    return None


def whole(value: object) -> int | None:
    """A logged trial number or limit."""
    if value is None or value == "":
        return None
    number = as_number(value)
    if not number.is_integer() or not 0 <= number < 2**31:
        raise ValueError(f"{value!r:.40} is not a count")
    return int(number)


def usage_of(
    prompt: object, completion: object, cached: object = None, written: object = None
) -> Usage | None:
    """Logged token counts, of which the prompt's includes those read from or written to a cache."""
    counts = [amount(value) for value in (prompt, completion, cached, written)]
    read, said, hits, stored = (None if count is None else int(count) for count in counts)
    return Usage(read, said, hits, stored) if read and said is not None else None
