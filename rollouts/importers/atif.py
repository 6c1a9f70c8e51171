"""ATIF trajectories, with the rewards of the Harbor trial around them."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from switchpoint.rollouts.importers.files import read_json
from switchpoint.rollouts.importers.messages import Transcript, tool_call
from switchpoint.rollouts.importers.run import (
    Run,
    Runs,
    Source,
    Verdict,
    amount,
    dig,
    judge,
    pick_score,
    usage_of,
)
from switchpoint.schemas.jsontext import Json

# Files that another trajectory refers to: its continuations and its summarisers.
_PART = re.compile(r"trajectory\.(cont|summarization)-\d+.*\.json$")
# Harbor still grades after an exception. After these, the grade is about the model.
_MODEL_FAULTS = (
    "AgentTimeoutError",
    "AgentSafetyRefusalError",
    "ContextLengthExceededError",
    "ContextWindowExceededError",
    "OutputLengthExceededError",
    "OutputTokenExceededError",
)


def matches(document: Any, source: Source) -> bool:
    """Whether the document declares this format."""
    return str(dig(document, "schema_version")).startswith("ATIF-")


def runs(document: Json, source: Source) -> Runs:
    """The run that starts in this file, if one does."""
    if not _PART.search(source.path.name):
        yield "", partial(_run, document, source)


def _run(document: Json, source: Source) -> Run:
    transcript = Transcript()
    for part in _parts(document, source.path):
        transcript.start = len(transcript.messages)
        for step in part["steps"]:
            _add_step(transcript, step)
    folder = source.path.resolve().parent
    trial = folder.parent if folder.name == "agent" else folder
    result = read_json(trial / "result.json") if (trial / "result.json").is_file() else None
    return Run(
        task_id=dig(result, "task_name"),
        prompt=transcript.opening(),
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=_verdict(result, trial, source),
        model=dig(document, "agent.model_name") or dig(result, "agent_info.model_info.name"),
        tools=dig(document, "agent.tool_definitions"),
    )


def _parts(document: Json, path: Path) -> Iterator[Json]:
    """A trajectory and its continuations, which lie beside it under the same prefix."""
    yield document
    seen = {path.name}
    while reference := document.get("continued_trajectory_ref"):
        name = Path(reference).name
        prefixed = path.name.removesuffix("trajectory.json") + name
        following = next((n for n in (prefixed, name) if path.with_name(n).is_file()), None)
        if following is None or following in seen:
            raise ValueError(f"its continuation {name} is missing or leads back to an earlier part")
        seen.add(following)
        document = read_json(path.with_name(following))
        yield document


def _add_step(transcript: Transcript, step: Json) -> None:
    calls = [
        tool_call(call["tool_call_id"], call["function_name"], call.get("arguments", {}))
        for call in step.get("tool_calls") or ()
    ]
    message = {"role": step["source"], "content": step.get("message"), "tool_calls": calls}
    message["reasoning_content"] = step.get("reasoning_content")
    scripted = step.get("is_copied_context") or step.get("llm_call_count") == 0
    if step["source"] == "agent" and not scripted:
        call, get = transcript.reply(message), (step.get("metrics") or {}).get
        call.usage = usage_of(get("prompt_tokens"), get("completion_tokens"), get("cached_tokens"))
        call.cost = amount(get("cost_usd"))
        if logprobs := get("logprobs"):
            call.logprobs = {"content": [{"token": "", "logprob": value} for value in logprobs]}
    else:
        transcript.context(message)
    for result in dig(step, "observation.results") or ():
        if (content := result.get("content")) is not None:
            answered = result.get("source_call_id")
            role = "tool" if answered else "user"
            transcript.context({"role": role, "content": content, "tool_call_id": answered})


def _verdict(result: Json | None, trial: Path, source: Source) -> Verdict:
    verdict = judge(_reward(result, trial / "verifier", source), source.reading)
    exception = dig(result, "exception_info.exception_type")
    if exception is None:
        return verdict
    if exception in _MODEL_FAULTS and dig(result, "reward_valid") is not False:
        return Verdict(verdict.success, verdict.score, exception)
    return Verdict(None, reason=str(exception))


def _reward(result: Json | None, verifier: Path, source: Source) -> Any:
    if rewards := dig(result, "verifier_result.rewards"):
        return pick_score(rewards, source.reading)
    if (verifier / "reward.json").is_file():
        return pick_score(read_json(verifier / "reward.json"), source.reading)
    return read_json(verifier / "reward.txt") if (verifier / "reward.txt").is_file() else None
