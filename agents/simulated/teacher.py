"""A simulated teacher. It reads the real prompt, and like a real one it is sometimes wrong."""

import random
import re

import orjson

from switchpoint.agents.simulated.replies import Json, Reply

_ABSTAINS = 0.05
_MISREADS = 0.1

_CHEAP_SECTION = re.compile(r"^# Cheap.*?(?=^# )", re.DOTALL | re.MULTILINE)
_STEP = re.compile(r"^Step (\d+):(.*?)(?=^Step|\Z)", re.DOTALL | re.MULTILINE)
_RANGE = re.compile(r"^[^>\n]*between (\d+) and (\d+)", re.MULTILINE)
_LEAD = re.compile(r"parcel (?:was sent on to|is held at) \w+-\d+")


def mark_window(request: Json) -> Reply:
    """Mark the first steps after the last one at which Cheap learned something new."""
    prompt = next(str(m["content"]) for m in request["messages"] if m["role"] == "user")
    section, allowed = _CHEAP_SECTION.search(prompt), _RANGE.search(prompt)
    chance = random.Random(prompt)
    if section is None or allowed is None or chance.random() < _ABSTAINS:
        return _answer(None, None, "I cannot tell where Cheap went wrong.")
    start = _last_progress(section[0]) + 1
    reason = f"From step {start} on, Cheap learns nothing new about the parcel."
    if chance.random() < _MISREADS:
        start += chance.choice([-2, 3])
        reason = f"Cheap seems to lose the trail around step {max(start, 1)}."
    lowest, highest = int(allowed[1]), int(allowed[2])
    start = min(max(start, lowest), highest)
    return _answer(start, min(start + chance.randint(1, 2), highest), reason)


def _last_progress(section: str) -> int:
    first_seen: dict[str, int] = {}
    for number, text in _STEP.findall(section):
        for lead in _LEAD.findall(text):
            first_seen.setdefault(lead, int(number))
    return max(first_seen.values(), default=0)


def _answer(start: int | None, end: int | None, reason: str) -> Reply:
    return Reply(orjson.dumps({"start": start, "end": end, "reason": reason}).decode())
