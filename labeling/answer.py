"""Reading a teacher's reply, and the step-to-checkpoint rule."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from switchpoint.schemas import jsontext
from switchpoint.schemas.config import Mode

Status = Literal["ok", "abstained", "invalid", "refused"]

MAX_REASON = 400  # characters asked for; it also keeps a small model from rambling
_OBJECT_START = re.compile(r'\{\s*"')
_MAX_OBJECTS = 50


@dataclass(frozen=True)
class Answer:
    """With status `ok`: hand off after one of the steps `first_step` to `last_step`."""

    status: Status
    reason: str
    first_step: int | None = None
    last_step: int | None = None


def step_before(checkpoint: int, mode: Mode) -> int:
    """The last step that a handoff at this checkpoint keeps. A proposal is discarded."""
    return checkpoint - (mode == "proposal")


def answer_schema(lowest: int, highest: int) -> jsontext.Json:
    step = {"anyOf": [{"type": "integer", "minimum": lowest, "maximum": highest}, {"type": "null"}]}
    reason = {"type": "string", "maxLength": MAX_REASON}
    return {
        "type": "object",
        "properties": {"start": step, "end": step, "reason": reason},
        "required": ["start", "end", "reason"],
        "additionalProperties": False,
    }


def read_answer(text: str, lowest: int, highest: int) -> Answer:
    """Validate a reply. An end at the episode's last step is clipped; such a start is invalid."""
    found = _last_object(text)
    if found is None:
        return Answer("invalid", 'the reply holds no JSON object with "start" and "end"')
    reason = jsontext.loads(jsontext.dumps(str(found.get("reason") or "").strip()))
    if found["start"] is None and found["end"] is None:
        return Answer("abstained", reason)
    start, end = _whole(found["start"]), _whole(found["end"])
    if start is None or end is None:
        return Answer("invalid", "start and end must both be whole numbers, or both null")
    if start > end:
        return Answer("invalid", f"start {start} is after end {end}")
    if not lowest <= start <= highest or end > highest + 1:
        return Answer("invalid", f"steps {start} to {end} are not between {lowest} and {highest}")
    return Answer("ok", reason, start, min(end, highest))


def _last_object(text: str) -> jsontext.Json | None:
    """Models wrap their answer in prose and code fences, and may draft others before it."""
    decode = json.JSONDecoder(strict=False).raw_decode
    for start in reversed(list(_OBJECT_START.finditer(text))[-_MAX_OBJECTS:]):
        try:
            value = decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        fields = {key.lower(): item for key, item in value.items()}
        if "start" in fields and "end" in fields:
            return fields
    return None


def _whole(value: Any) -> int | None:
    spelled = re.fullmatch(r"\s*(-?\d{1,9})(\.0*)?\s*", str(value), re.ASCII)
    return int(spelled[1]) if spelled else None
