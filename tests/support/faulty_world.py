"""The simulated world behind a server that misbehaves, and keeps its own exact bill."""

import random
import time
from collections import Counter
from dataclasses import dataclass, replace
from email.utils import formatdate

from switchpoint.agents.simulated.replies import Drop, Raw, Reply, completion
from switchpoint.agents.simulated.world import World
from switchpoint.schemas.jsontext import digest

CALL_TIMEOUT = 30.0


def _error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


# Nothing is billed for these. Each has its weight among the faults.
REFUSALS = {
    "server error": (12, lambda: _error(500, "Out of range float values are not JSON compliant")),
    "gateway page": (8, lambda: Raw(502, "<html>Bad Gateway</html>")),
    "rate limit": (1, lambda: _error(429, "Slow down", {"retry-after-ms": "10"})),
    "rate limit by date": (
        0.3,
        lambda: _error(429, "Slow down", {"Retry-After": formatdate(time.time(), usegmt=True)}),
    ),
    "passing 402": (0.3, lambda: _error(402, "Too much in flight", {"Retry-After": "0"})),
    "false overflow": (1, lambda: _error(500, "Context size has been exceeded.")),
    "error in a 200": (12, lambda: _error(200, "Provider returned error", code=502)),
    "blank body": (8, lambda: Raw(200, "\n\n\n")),
    "dropped": (10, Drop),
    "hung": (0.2, lambda: Drop(delay=2 * CALL_TIMEOUT)),
    "empty account": (0.02, lambda: _error(429, "No credit", type="insufficient_quota")),
    "wrong key": (0.02, lambda: _error(401, "Incorrect API key provided")),
    "wrong model": (0.02, lambda: _error(404, "No such model", code="model_not_found")),
}
# These are billed. The first three must not reach the agent; the others are good replies.
BENT = {"aborted": 12, "no finish reason": 8, "truncated": 0.5, "no usage": 14, "reasoning": 13}
KINDS = {name: weight for name, (weight, _) in REFUSALS.items()} | BENT
QUICK_KINDS = {name: weight for name, weight in KINDS.items() if name != "hung"}


@dataclass
class Bill:
    """One billed reply. Its number is in the reply's `id`, which the lake keeps."""

    number: int
    run: int
    model: str
    request: str
    input: int
    output: int
    usage_sent: bool


class FaultyWorld:
    """A `respond` function. `share` of its calls meet a fault, drawn from `seed`.

    Some tasks also overflow the context, trip a content filter or get odd logprobs. Those come
    with the request, so a clean run meets them too.
    """

    def __init__(self, share=0.0, seed=0, kinds=KINDS):
        self.share, self.kinds = share, kinds
        self.run = 0
        self.requests = 0
        self.faults = Counter()
        self.bills = []
        self.last_asked = {}  # by request: how many bills there were when it last came
        self._chance = random.Random(seed)
        self._world = World()
        self._truncated = set()

    def __call__(self, request):
        self.requests += 1
        key = digest(request["model"], request["messages"])
        self.last_asked[key] = len(self.bills)
        kind = self._draw(request)
        if kind:
            self.faults[kind] += 1
        if kind in REFUSALS:
            return REFUSALS[kind][1]()
        answer = self._own_answer(request)
        if not isinstance(answer, Reply):
            return answer
        if kind == "reasoning":
            field = self._chance.choice(["reasoning", "reasoning_content"])
            answer = replace(answer, extra={field: "I could report Oak-10 now."})
        body = completion(answer, request) | {"id": f"bill-{len(self.bills)}"}
        _bend(body, kind)
        usage = body.pop("usage") if kind == "no usage" else body["usage"]
        tokens = usage["prompt_tokens"], usage["completion_tokens"]
        bill = Bill(len(self.bills), self.run, request["model"], key, *tokens, "usage" in body)
        self.bills.append(bill)
        return Raw(200, body)

    def _draw(self, request):
        if self._chance.random() >= self.share:
            return None
        kind = self._chance.choices(list(self.kinds), list(self.kinds.values()))[0]
        if kind != "truncated":
            return kind
        # A cut shows only against earlier steps, and three in one episode would exclude it.
        episode = digest(request["model"], request["messages"][:2])
        if len(request["messages"]) < 6 or episode in self._truncated:
            return "aborted"
        self._truncated.add(episode)
        return kind

    def _own_answer(self, request):
        answer = self._world(request)
        if "teacher" in request["model"]:
            return answer
        lot = random.Random(digest(request["model"], request["messages"][:2])).random()
        late = len(request["messages"]) >= 8
        if lot < 0.02 and late:
            return _error(400, "This model's maximum context length is 4096 tokens.")
        if 0.02 <= lot < 0.03 and late:
            return _error(400, "The prompt was filtered.", code="content_filter")
        if lot >= 0.94:
            return replace(answer, logprob=[-9999.0, None, 0.0][int(lot * 1000) % 3])
        return answer


def _bend(body, kind):
    choice = body["choices"][0]
    if kind in ("aborted", "no finish reason"):
        choice["finish_reason"] = "abort" if kind == "aborted" else None
        choice["message"] = {"role": "assistant", "content": "I will rep"}
    elif kind == "truncated":
        usage = body["usage"]
        usage["prompt_tokens"] = 20
        usage["total_tokens"] = 20 + usage["completion_tokens"]
