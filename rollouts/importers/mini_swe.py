"""mini-swe-agent's trajectories, with outcomes from SWE-bench's reports near them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from switchpoint.rollouts.importers.files import read_json
from switchpoint.rollouts.importers.messages import Transcript, text_of
from switchpoint.rollouts.importers.run import (
    Run,
    Runs,
    Source,
    Verdict,
    amount,
    dig,
    whole,
)
from switchpoint.schemas.jsontext import Json

# Any other exit status is the name of an exception that stopped the agent.
_MODEL_FAULTS = ("LimitsExceeded", "RepeatedFormatError", "ContextWindowExceededError")
_SUFFIX = ".traj.json"
_RETURN_CODE = re.compile(r"<returncode>(-?\d+)</returncode>")
_DESCRIPTION = re.compile(r"<pr_description>(.*)</pr_description>", re.DOTALL)


def matches(document: Any, source: Source) -> bool:
    """Whether the document declares this format."""
    return str(dig(document, "trajectory_format")).startswith("mini-swe-agent")


def runs(document: Json, source: Source) -> Runs:
    """The one run of a file."""
    yield "", partial(_run, document, source)


def read_reports(files: Sequence[Path]) -> dict[Path, bool]:
    """The outcome of each trajectory among the files that a report decides.

    A folder can hold several runs of an instance, so a report speaks only for the one nearest it.
    """
    trajectories: dict[str, list[Path]] = defaultdict(list)
    reports = set()
    for file in files:
        if file.name.endswith(_SUFFIX):
            trajectories[file.name.removesuffix(_SUFFIX)].append(file)
            reports.add(file.with_name("report.json"))
        elif file.suffix == ".json":
            reports.add(file)
    said: dict[Path, set[bool]] = defaultdict(set)
    for report in reports:
        with suppress(ValueError, TypeError):  # a damaged file is named when its own turn comes
            for instance, resolved in _reported(read_json(report), report).items():
                if nearest := _nearest(trajectories[instance], report):
                    said[nearest].add(resolved)
    return {file: outcomes.pop() for file, outcomes in said.items() if len(outcomes) == 1}


def _nearest(trajectories: list[Path], report: Path) -> Path | None:
    shared = [len(set(file.parents) & set(report.parents)) for file in trajectories]
    alone = shared and shared.count(max(shared)) == 1
    return trajectories[shared.index(max(shared))] if alone else None


def _reported(document: Any, path: Path) -> dict[str, bool]:
    """The instances that a SWE-bench report, of a whole run or of one instance, decides."""
    if not isinstance(document, dict):
        return {}
    if isinstance(document.get("resolved_ids"), list):
        failed = [*document.get("unresolved_ids", ()), *document.get("empty_patch_ids", ())]
        return dict.fromkeys(failed, False) | dict.fromkeys(document["resolved_ids"], True)
    entries = {path.absolute().parent.name: document} if "resolved" in document else document
    return {
        instance: entry["resolved"]
        for instance, entry in entries.items()
        if isinstance(dig(entry, "resolved"), bool)
    }


def _run(document: Json, source: Source) -> Run:
    transcript = _transcript(document["messages"])
    instance = str(document.get("instance_id") or source.path.name.removesuffix(_SUFFIX))
    opening = transcript.opening()
    # The instructions around the description change with the scaffold's version.
    described = _DESCRIPTION.search(opening)
    return Run(
        task_id=instance,
        prompt=described[1].strip() if described else opening,
        messages=transcript.messages,
        calls=transcript.calls,
        verdict=_verdict(dig(document, "info.exit_status"), source.reports().get(source.path)),
        model=dig(document, "info.config.model.model_name"),
        max_steps=whole(dig(document, "info.config.agent.step_limit")) or None,
    )


def _transcript(logged: list[Json]) -> Transcript:
    transcript = Transcript()
    for message in logged:
        extra = message.get("extra") or {}
        malformed = extra.get("interrupt_type") == "FormatError"
        if message.get("role") == "assistant" or malformed:
            # Version 2 drops a malformed reply from the messages, though it was a paid call.
            reply = (dig(extra, "response.choices.0.message") or {}) if malformed else message
            call = transcript.reply(reply, extra.get("response"))
            call.cost = amount(extra.get("cost")) or call.cost
        if malformed:
            transcript.observe("invalid")
        if message.get("role") not in ("assistant", "exit"):
            transcript.context(message)
            code = _RETURN_CODE.match(text_of(message.get("content")))
            if extra.get("returncode") or (code and int(code[1])):
                transcript.observe("tool_error")
    return transcript


def _verdict(status: Any, resolved: bool | None) -> Verdict:
    if status in _MODEL_FAULTS:
        return Verdict(bool(resolved), reason=status)
    if status != "Submitted":
        return Verdict(None, reason=f"the agent stopped with {status or 'no exit status'}")
    if resolved is None:
        return Verdict(None, reason="no SWE-bench report decides it")
    return Verdict(resolved)
