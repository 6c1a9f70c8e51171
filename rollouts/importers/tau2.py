"""tau2-bench's results. Their `llm_args` can hold API keys, so none of them is read."""

from functools import partial
from typing import Any

from switchpoint.rollouts.importers.messages import Transcript, text_of
from switchpoint.rollouts.importers.run import Run, Runs, Source, Verdict, dig, judge, whole
from switchpoint.schemas.jsontext import Json
from switchpoint.storage.rows import as_text

_FINISHED = ("user_stop", "agent_stop")
# The benchmark scores these 0, as it does a broken simulator or server. Only these are the model's.
_MODEL_FAULTS = ("max_steps", "too_many_errors", "agent_error", "context_window_exceeded")


def matches(document: Any, source: Source) -> bool:
    """Whether the document is a results file."""
    return isinstance(dig(document, "simulations"), list) and dig(document, "info") is not None


def runs(document: Json, source: Source) -> Runs:
    """One run a simulation."""
    tasks = {str(dig(task, "id")): task for task in document.get("tasks") or ()}
    for number, simulation in enumerate(document["simulations"], 1):
        yield f"simulation {number}", partial(_run, simulation, tasks, document["info"], source)


def _run(simulation: Json, tasks: Json, info: Json, source: Source) -> Run:
    task_id, domain = as_text(simulation["task_id"]), dig(info, "environment_info.domain_name")
    transcript = _transcript(simulation["messages"] or [], dig(info, "environment_info.policy"))
    return Run(
        task_id=f"{domain}/{task_id}" if domain else task_id,
        prompt=_scenario(tasks.get(task_id)) or transcript.opening(),
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=_verdict(simulation, source),
        model=dig(info, "agent_info.llm"),
        trial=whole(simulation.get("trial")),
    )


def _transcript(logged: list[Json], policy: str | None) -> Transcript:
    """The conversation as the agent saw it, without the simulated user's own tool use."""
    transcript = Transcript()
    if policy:
        transcript.context({"role": "system", "content": policy})
    messages = (inner for message in logged for inner in message.get("tool_messages") or [message])
    for position, message in enumerate(messages):
        role = message["role"]
        if role == "assistant":
            greeting = position == 0 and not (message.get("usage") or message.get("tool_calls"))
            if greeting:  # scripted by the harness
                transcript.context(message)
            else:
                transcript.reply(message, message)
        elif role == "tool" and message.get("requestor") != "user":
            transcript.context({**message, "tool_call_id": message.get("id")})
            if message.get("error"):
                transcript.observe("tool_error")
        elif role == "user" and not message.get("tool_calls"):
            transcript.context(message)
    return transcript


def _scenario(task: Json | None) -> str:
    instructions = dig(task, "user_scenario.instructions")
    if not isinstance(instructions, dict):
        return text_of(instructions)
    parts = (instructions.get(k) for k in ("reason_for_call", "known_info", "task_instructions"))
    return "\n\n".join(text_of(part) for part in parts if part)


def _verdict(simulation: Json, source: Source) -> Verdict:
    ending = simulation.get("termination_reason")
    verdict = judge(dig(simulation, "reward_info.reward"), source.reading)
    if ending in _MODEL_FAULTS:
        return Verdict(bool(verdict.success), verdict.score, ending)
    return verdict if ending in _FINISHED else Verdict(None, reason=str(ending))
