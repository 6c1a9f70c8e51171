"""Inspect's logs. `files` presents an `.eval` archive as one such document a sample."""

import re
from functools import partial
from typing import Any

from switchpoint.rollouts.importers.messages import Transcript, split_usage, text_of
from switchpoint.rollouts.importers.run import (
    Call,
    Run,
    Runs,
    Source,
    Verdict,
    after_error,
    amount,
    dig,
    judge,
    pick_score,
    whole,
)
from switchpoint.schemas.jsontext import Json
from switchpoint.storage.rows import as_text

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = re.compile(r"(?:attachment|tc)://(\w+)")


def matches(document: Any, source: Source) -> bool:
    """Whether the document has Inspect's header."""
    return dig(document, "eval.task") is not None and dig(document, "eval.model") is not None


def runs(document: Json, source: Source) -> Runs:
    """One run a sample and epoch."""
    for sample in document.get("samples") or ():
        label = f"sample {dig(sample, 'id')}, epoch {dig(sample, 'epoch')}"
        yield label, partial(_run, sample, document["eval"], source)


def _run(sample: Json, header: Json, source: Source) -> Run:
    attachments = sample.get("attachments") or {}
    transcript = _transcript(_resolve(sample["messages"], attachments), sample.get("events") or [])
    asked = _resolve(sample.get("input"), attachments)
    return Run(
        task_id=f"{header['task']}/{as_text(sample['id'])}",
        prompt=asked if isinstance(asked, str) else transcript.opening(),
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=_verdict(sample, source),
        model=header["model"],
        trial=max((whole(sample.get("epoch")) or 1) - 1, 0),
    )


def _transcript(logged: list[Json], events: list[Json]) -> Transcript:
    # Graders' calls are events too, so a call is found by its reply's id (in old logs, its text).
    outputs = {
        _identity(dig(event, "output.choices.0.message")): event["output"]
        for event in events
        if event.get("event") == "model" and not event.get("error") and event.get("output")
    }
    transcript = Transcript()
    for message in logged:
        if message["role"] == "assistant" and message.get("source") != "input":
            _read_output(transcript.reply(message), outputs.get(_identity(message)))
        elif message["role"] == "tool" and message.get("error"):
            text = text_of(message.get("content")) or dig(message, "error.message")
            transcript.context({**message, "content": text})
            transcript.observe("tool_error")
        else:
            transcript.context(message)
    return transcript


def _identity(message: Json | None) -> str:
    return str(dig(message, "id") or (dig(message, "content"), dig(message, "tool_calls.0.id")))


def _read_output(call: Call, output: Json | None) -> None:
    usage = dig(output, "usage")
    call.usage = split_usage(usage, "input_tokens_cache_read", "input_tokens_cache_write")
    call.cost = amount(dig(usage, "total_cost"))
    call.logprobs = dig(output, "choices.0.logprobs")
    if dig(output, "choices.0.stop_reason") == "max_tokens":
        call.finish_reason = "length"


def _resolve(value: Any, attachments: Json) -> Any:
    """Put back the long texts that Inspect keeps once and refers to."""
    if isinstance(value, str):
        found = _ATTACHMENT.fullmatch(value)
        return attachments.get(found[1], value) if found else value
    if isinstance(value, list):
        return [_resolve(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolve(item, attachments) for key, item in value.items()}
    return value


def _verdict(sample: Json, source: Source) -> Verdict:
    if sample.get("invalidation"):
        return Verdict(None, reason="the sample was invalidated")
    if dig(sample, "limit.type") == "operator":
        return Verdict(None, reason="an operator stopped the sample")
    value = dig(pick_score(sample.get("scores") or {}, source.reading), "value")
    if isinstance(value, dict):
        value = pick_score(value, source.reading)
    verdict = judge(_GRADES.get(value, value) if isinstance(value, str) else value, source.reading)
    return after_error(verdict, dig(sample, "error.message") or sample.get("error"))
