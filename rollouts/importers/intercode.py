"""InterCode's multi-turn results.

Each turn's reward compares the result with the gold query, and `hardness` is computed from that
query. No deployed agent has either, so neither becomes a diagnostic, a feature or a message.
"""

import re
from functools import partial
from typing import Any

from switchpoint.rollouts.importers.messages import Transcript
from switchpoint.rollouts.importers.run import Run, Runs, Source, dig, judge, whole
from switchpoint.schemas.jsontext import Json
from switchpoint.storage.rows import as_text

_FILE_NAME = re.compile(r"ic_\w+?_multiturn_(.+)_\d+_turns")


def matches(document: Any, source: Source) -> bool:
    """Whether the document maps task numbers to turn histories."""
    return isinstance(document, dict) and any(
        dig(record, "turn_history.actions") is not None for record in document.values()
    )


def runs(document: Json, source: Source) -> Runs:
    """One run a task."""
    for key, record in document.items():
        yield f"task {key}", partial(_run, record, source)


def _run(record: Json, source: Source) -> Run:
    turns, transcript = record["turn_history"], Transcript()
    transcript.context({"role": "user", "content": record["query"]})
    executed = turns.get("valid_action") or [True] * len(turns["actions"])
    for action, seen, ran in zip(turns["actions"], turns["observations"], executed, strict=True):
        transcript.reply({"content": action})
        transcript.context({"role": "user", "content": seen})
        if not ran:
            transcript.observe("tool_error" if str(seen).startswith("Error") else "invalid")
    named = _FILE_NAME.match(source.path.name)
    return Run(
        task_id=as_text(record["task_id"]),
        prompt=transcript.opening(),
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=judge(dig(record, "summary.max_reward"), source.reading),
        model=named[1] if named else None,
        max_steps=whole(dig(record, "summary.turns_max")),
    )
