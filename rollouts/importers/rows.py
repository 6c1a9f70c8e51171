"""A logged run as the rows that a collected episode would have left."""

from itertools import accumulate

from switchpoint.endpoints.logprobs import surprise_of
from switchpoint.endpoints.response import synthetic_reply
from switchpoint.policy.diagnostics import Evidence
from switchpoint.rollouts.calls import Used
from switchpoint.rollouts.importers.run import Call, Run
from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Reply, Usage

NO_OUTCOME = "log"  # the `reason` of an imported run with no outcome; `detail` says more
_BYTES_A_TOKEN = 4


class _LoggedRequest(Request):
    """A request made of messages that are encoded once a run, not once a call."""

    def __init__(self, parts: list[bytes], encoded_params: bytes) -> None:
        self.parts, self.encoded_params = parts, encoded_params
        self.hash, self.note = "", None  # a log cannot be replayed


def ending_of(run: Run) -> str:
    """The run's ending as the lake names it."""
    return {True: "success", False: "failure", None: "no_outcome"}[run.verdict.success]


def record(run: Run, arm: str, model: str, tape: Tape) -> Json:
    """Write the run's calls to a tape, and return what they add to its row of `episodes`."""
    parts = jsontext.dumps_each(run.messages)
    sizes = list(accumulate(map(len, parts), initial=0))
    params = jsontext.dumps({"tools": run.tools} if run.tools else {})
    evidence, used = Evidence(run.max_steps), Used()
    for step, call in enumerate(run.calls, 1):
        reply = _reply(run, call, arm, model)
        sent = sizes[call.reply] - sizes[call.start] + len(params)
        reply.usage = call.usage or Usage(
            sent // _BYTES_A_TOKEN + 1, len(parts[call.reply]) // _BYTES_A_TOKEN + 1, estimated=True
        )
        tape.record(_LoggedRequest(parts[call.start : call.reply], params), reply, model, step)
        used.add(reply)
        if arm == "cheap":
            evidence.saw_request(run.messages[call.start : call.reply])
            evidence.saw_reply(reply, run.tools)
            evidence.observe(call.signals)
    steps, verdict = len(run.calls), run.verdict
    row = {
        "ending": ending_of(run),
        "reason": NO_OUTCOME if verdict.success is None else None,
        "detail": verdict.reason,
        "score": verdict.score,
        "steps": steps,
        "replied_steps": steps,
        f"{arm}_usage": used if steps else None,
    }
    return row | evidence.columns(steps) if arm == "cheap" else row


def _reply(run: Run, call: Call, arm: str, model: str) -> Reply:
    reply = synthetic_reply(run.messages[call.reply], arm, run.model or model)
    reply.finish_reason = call.finish_reason
    reply.cut_short = call.finish_reason == "length"
    if isinstance(call.logprobs, dict) and (entries := call.logprobs.get("content")):
        reply.surprise = surprise_of(reply.message, entries)
    return reply
