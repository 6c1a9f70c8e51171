"""Probes that run the user's own agent for a few steps. They store spend, and no episode."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from switchpoint.rollouts.control import MISMATCH, SwitchAt
from switchpoint.rollouts.job import Arm, Job, Work
from switchpoint.rollouts.runner import End, Runner
from switchpoint.rollouts.tape import recordings
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message
from switchpoint.schemas.setup import Setup
from switchpoint.schemas.tables import Table
from switchpoint.schemas.tables.core import CALLS
from switchpoint.schemas.task import Agent, Task
from switchpoint.stages.probes.finding import NO_TASK, Finding, Probe, client, new_key
from switchpoint.stages.session import Session

TOOLS_FIX = (
    "turn on the server's tool parser (vLLM: --enable-auto-tool-choice and --tool-call-parser; "
    "llama.cpp: --jinja)"
)
_FIXES = {
    "agent_error": "fix the agent; it must cope with any reply, a malformed one too",
    "agent_result": "end the agent with `return True` or `return False`",
    "environment": "fix the agent or its environment",
    "timeout": "raise episode_timeout",
    "prompt_too_long": "shorten the agent's first prompt, or raise the server's context length",
    "truncated": "raise the server's context length",
    "content_filter": "reword the prompt, or loosen the endpoint's content filter",
    "bad_request": "remove what the server names from the agent's request or the params",
}


@dataclass
class Trial:
    end: End
    calls: list[Json]  # rows of `calls`

    @property
    def steps(self) -> list[Json]:
        return [call for call in self.calls if call["is_step"] and call["fault"] is None]

    @property
    def broke(self) -> bool:
        return self.end.ending == "no_outcome"

    @property
    def cause(self) -> str:
        return f"{self.end.reason}: {self.end.detail}"


class _DoNothing:
    """Answers every step with an empty message."""

    id = "do-nothing"

    async def answer(self, *_: Any) -> Message:
        return {"role": "assistant", "content": ""}


@dataclass
class AgentProbes:
    session: Session
    agent: Agent
    steps: int

    async def on_arm(self, task: Task, arm: Arm) -> tuple[Trial, list[Finding]]:
        trial = await self._try(Job(task, arm), self.steps)
        probe = Probe(arm, "agent")
        if trial.broke:
            about_tools = trial.end.reason == "bad_request" and "tool" in trial.cause.lower()
            fix = _FIXES.get(trial.end.reason or "", "look at the server's log, and try again")
            return trial, [probe.fail(trial.cause, TOOLS_FIX if about_tools else fix)]
        if not trial.steps:
            fix = "send its calls through `model.chat` or `model.openai()`"
            return trial, [probe.fail(f"it made no model call on task {task.id}", fix)]
        found = [
            probe.ok(f"steps taken on task {task.id}: {len(trial.steps)}"),
            *_tools(arm, trial),
        ]
        if any(call["cut_short"] for call in trial.steps):
            found.append(probe.warn("the token limit cut a reply short", "raise max_tokens"))
        if arm == "cheap" and self.session.config.endpoint(arm).logprobs is not False:
            found.append(_logprobs(trial))
        return trial, found

    async def handoff(self, task: Task, cheap: Trial) -> AsyncIterator[Finding]:
        """Fork Cheap's trial before its last step, which also shows whether the agent replays."""
        history, replay = Probe("strong", "Cheap's history"), Probe("agent", "replay")
        kept = max(call["step"] for call in cheap.steps) - 1
        if not kept:
            yield history.ok("not probed: the trial had one step, so nothing was handed over")
            return
        prefix = [call for call in cheap.calls if call["step"] <= kept]
        trial = await self._try(Job(task, "fork", kept=kept, style="raw"), kept + 1, prefix)
        if trial.end.reason == MISMATCH:
            yield replay.warn(
                "given the same replies it sent other requests, so a stopped episode is bought "
                "again and a handoff cannot be forked",
                "keep timestamps, temporary paths and unseeded randomness out of its messages",
            )
            trial = await self._try(Job(task, "live", route=SwitchAt(kept, "raw")), kept + 1)
        else:
            yield replay.ok("given the same replies, it sent the same requests")
        if trial.broke:
            yield history.fail(trial.cause, _history_fix(trial))
        else:
            yield history.ok(f"it took over after step {kept} of Cheap")

    async def doing_nothing(self, tasks: Sequence[Task]) -> Finding:
        """A task that empty replies pass gives labels that say nothing of either model."""
        probe, config = Probe("agent", "do nothing"), self.session.config
        steps = self.steps if config.side else config.max_steps  # side calls are paid for
        passed = []
        for task in tasks:
            trial = await self._try(Job(task, "live", delegate=_DoNothing()), steps)
            passed += [task.id] if trial.end.ending == "success" else []
        if not passed:
            return probe.ok(f"empty replies pass none of the tasks tried ({len(tasks)})")
        return probe.warn(
            f"a model that does nothing passes {len(passed)} of the {len(tasks)} tasks tried: "
            + ", ".join(passed[:5]),
            "tighten the agent's success check, or drop such tasks",
        )

    async def _try(self, job: Job, steps: int, prefix: Sequence[Json] = ()) -> Trial:
        session, calls = self.session, []

        def write(table: Table, row: Json) -> None:
            if table is CALLS:
                calls.append(row)
                if row["called_at"]:
                    session.journal.write(CALLS, row | {"task_id": NO_TASK})

        config = session.config.model_copy(update={"max_steps": steps})
        sides = [role for role in config.endpoints if role.startswith("side:")]
        arms = job.roles or (("cheap", "strong") if job.route else ())
        roles = {*sides, *arms, *(["cheap"] if prefix else [])}
        clients = {role: client(session, role) for role in roles}
        runner = Runner(self.agent, config, clients, write, session.run_id)
        end = await runner.run(Work(job, new_key(), borrowed=recordings(prefix)), Setup())
        session.brake.check()
        return Trial(end, calls)


def _tools(arm: str, trial: Trial) -> list[Finding]:
    if not any(jsontext.loads(call.get("params") or "{}").get("tools") for call in trial.steps):
        return []
    probe = Probe(arm, "tools")
    messages = (jsontext.loads(call["raw"])["choices"][0]["message"] for call in trial.steps)
    if any(message.get("tool_calls") for message in messages):
        return [probe.ok("tool calls come back parsed")]
    return [probe.warn("it was offered tools, and no reply held a tool call", TOOLS_FIX)]


def _logprobs(trial: Trial) -> Finding:
    probe, lost = Probe("cheap", "logprobs"), "so the uncertainty signal will be missing"
    scopes = {call.get("logprob_scope") for call in trial.steps} - {None}
    if scopes == {"action"}:
        return probe.ok("scope: the action's own tokens")
    if scopes:
        return probe.ok("scope: the whole output, as the action's tokens cannot be told apart")
    if any('"logprob"' in call["raw"] for call in trial.steps):
        fix = "turn off speculative decoding, and ask the server for log-probabilities, not logits"
        return probe.warn(f"they are exact zeros or logits, {lost}", fix)
    fix = "use a server that returns them, or set logprobs = false; the other signals still work"
    return probe.warn(f"none came back, {lost}", fix)


def _history_fix(trial: Trial) -> str:
    cause = trial.cause.lower()
    if "signature" in cause:
        return "give [strong] a foreign_tool_call with the placeholder signature that it documents"
    if "reasoning" in cause:
        return 'add foreign_turn = { reasoning_content = " " } under [strong]'
    if trial.end.reason == "bad_request":
        return (
            "add the fields that it demands with foreign_turn or foreign_tool_call under [strong]"
        )
    return _FIXES.get(trial.end.reason or "", "look at the server's log, and try again")
