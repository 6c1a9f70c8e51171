"""The published case, and scripted decision models."""

import math
import re

from switchpoint.schemas.reply import Reply

PUBLISHED_SAVING = 0.0057127484
# JevAgentHarness (Zhu et al., arXiv 2610.21412): lowest confidence, decisions, correct.
PUBLISHED = [
    (0.36, 111, 89),
    (0.69, 114, 108),
    (0.86, 92, 91),
    (0.93, 98, 87),
    (0.96, 125, 118),
    (0.98, 95, 84),
    (0.99, 154, 145),
    (1.0, 336, 336),
]


def published_rows():
    made = [(c, i < right) for c, count, right in PUBLISHED for i in range(count)]
    return [
        {"task_id": f"t{i}", "point": "tool", "confidence": c, "correct": ok, "llm_correct": True}
        for i, (c, ok) in enumerate(made)
    ]


def labels_in(request):
    """{option: letter} of a question to the decision model."""
    question = request["messages"][-1]["content"].rpartition("Question:")[2]
    return {option: label for label, option in re.findall(r"^([A-Z])\. ([^:\n]+)", question, re.M)}


def letter_odds(request, weights):
    """{letter: probability}, in proportion to the options' weights (1 unless given)."""
    odds = {label: weights.get(option, 1) for option, label in labels_in(request).items()}
    return {label: weight / sum(odds.values()) for label, weight in odds.items()}


def logprobs(alternatives):
    top = [{"token": token, "logprob": math.log(p)} for token, p in alternatives.items()]
    return [{**top[0], "top_logprobs": top}]


class Scripted:
    """An `ask` function whose decision model prefers options by fixed weights."""

    def __init__(self, weights, first_place=1):
        self.weights, self.first_place, self.requests = weights, first_place, []

    async def __call__(self, request):
        self.requests.append(request)
        odds = letter_odds(request, self.weights)
        odds["A"] *= self.first_place
        odds = {label: p / sum(odds.values()) for label, p in odds.items()}
        return Reply(b"", {"role": "assistant", "content": "A"}, logprobs=logprobs(odds))
