"""OpenAI messages with an outcome beside them, and whatever a field mapping makes into that."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from switchpoint.rollouts.importers.messages import Transcript, role_of, text_of
from switchpoint.rollouts.importers.run import (
    Run,
    Runs,
    Source,
    Verdict,
    after_error,
    dig,
    judge,
    whole,
)
from switchpoint.schemas.jsontext import Json
from switchpoint.storage.rows import as_text

# Where each field is looked for, in order, unless the user maps it. tau-bench's paths are here.
FIELDS: dict[str, tuple[str, ...]] = {
    "id": ("task_id", "instance_id", "sample_id", "problem_id", "question_id", "example_id", "id"),
    "messages": ("messages", "traj", "trajectory", "conversation", "conversations", "history"),
    "success": (
        *("success", "resolved", "passed", "solved", "correct", "is_correct"),
        *("outcome", "reward", "score"),
    ),
    "error": ("error", "exception", "info.error"),
    "prompt": ("info.task.instruction", "prompt", "question", "instruction"),
    "model": ("model", "model_name"),
    "trial": ("trial", "repeat", "epoch"),
    "tools": ("tools",),
    "split": ("split",),
    "group": ("group",),
    "features": ("features",),
    "max_steps": ("max_steps",),
    # These two are looked for in each message.
    "role": ("role", "from"),
    "content": ("content", "value", "text"),
}
_BROKEN = ("error", "errored", "crashed", "cancelled", "canceled", "aborted", "timeout")


def matches(document: Any, source: Source) -> bool:
    """Whether the document holds at least one conversation."""
    return any(_is_record(record, source) for _, record, _ in _records(document, source))


def runs(document: Any, source: Source) -> Runs:
    """One run a record."""
    for label, record, key in _records(document, source):
        yield label, partial(read_record, record, source, source.reading.fields, key)


def read_record(record: Any, source: Source, paths: Mapping[str, str], key: str | None) -> Run:
    """A record as a run; `key` is its name in an object of records."""
    if not isinstance(record, dict):
        raise ValueError(f"expected an object, found {record!r:.40}")
    get = partial(_field, record, paths)
    transcript = _transcript(get("messages"), paths)
    status = str(record.get("status")).lower()
    error = get("error") or (status if status in _BROKEN and "error" not in paths else None)
    if str(error).strip().lower() in ("none", "null", "nan", "false"):
        error = None
    verdict = after_error(judge(get("success"), source.reading), error)
    if not transcript.calls:  # the usual trace of an outage
        verdict = Verdict(None, reason=verdict.reason or "the model never replied")
    if "id" in paths and paths["id"] and get("id") is None:
        raise ValueError(f"nothing at {paths['id']!r}, where the id should be")
    prompt, tools, features = get("prompt"), get("tools"), get("features")
    return Run(
        task_id=_name(get("id")) or key,
        prompt=prompt if prompt and isinstance(prompt, str) else transcript.opening(),
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=verdict,
        model=_name(get("model")),
        trial=whole(get("trial")),
        tools=tools if isinstance(tools, list) and all(map(_is_tool, tools)) else None,
        max_steps=whole(get("max_steps")),
        split=_name(get("split")),
        group=_name(get("group")),
        features=features if isinstance(features, dict) else {},
    )


def _transcript(logged: Any, paths: Mapping[str, str]) -> Transcript:
    if isinstance(logged, str) and logged.lstrip().startswith("["):
        logged = json.loads(logged)  # as data frames and databases export a nested column
    if not isinstance(logged, list):
        raise ValueError("no list of messages; say where it is with --field messages=PATH")
    transcript = Transcript()
    mapped = "role" in paths or "content" in paths
    for message in logged:
        if isinstance(message, dict) and (mapped or not message.keys() >= {"role", "content"}):
            role, content = _field(message, paths, "role"), _field(message, paths, "content")
            message = {**message, "role": role, "content": content}
        # A weight of 0 is OpenAI's mark for an assistant turn that is only an example.
        if role_of(message) == "assistant" and message.get("weight") != 0:
            transcript.reply(message, message)
        else:
            transcript.context(message)
    if logged and not any(m["content"] or "tool_calls" in m for m in transcript.messages):
        raise ValueError("its messages have no text; say where it is with --field content=PATH")
    return transcript


def _records(document: Any, source: Source) -> list[tuple[str, Any, str | None]]:
    """The label, content and key of each record: alone, in a list, or by id, wrapped or not."""
    if isinstance(document, list):
        if document and _field(document[0], source.reading.fields, "role") is not None:
            return [("", {"messages": document}, None)]
        return [(f"item {n}", record, None) for n, record in enumerate(document, 1)]
    if not isinstance(document, dict) or _is_record(document, source):
        return [("", document, None)]
    if any(_is_record(value, source) for value in document.values()):
        return [(f"key {key!r}", record, key) for key, record in document.items()]
    for value in document.values():
        if isinstance(value, list) and any(_is_record(item, source) for item in value):
            return _records(value, source)
    return [("", document, None)]


def _is_record(value: Any, source: Source) -> bool:
    return _field(value, source.reading.fields, "messages") is not None


def _is_tool(tool: Any) -> bool:
    return isinstance(dig(tool, "function.name"), str)


def _field(record: Any, paths: Mapping[str, str], name: str) -> Any:
    if not isinstance(record, dict):
        return None
    if name in paths:
        return dig(record, paths[name]) if paths[name] else None
    spelled = _spellings(tuple(record))
    for path in FIELDS[name]:
        value = dig(record, spelled.get(_fold(path), path))
        if value is not None:
            return value
    return None


@lru_cache(maxsize=64)
def _spellings(keys: tuple[str, ...]) -> Json:
    return {_fold(key): key for key in keys}


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).lower()


def _name(value: Any) -> str | None:
    if value is None:
        return None
    return (text_of(value) if isinstance(value, list | dict) else as_text(value)) or None
