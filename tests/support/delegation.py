"""The published case, and scripted decision models."""

import math
import re
from contextlib import contextmanager

from support.world import write_project

from switchpoint.agents.simulated import replies
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.schemas.reply import Reply
from switchpoint.stages.collect import collect
from switchpoint.stages.session import open_session
from switchpoint.stages.shadow import shadow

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


# Three typed choices; the task succeeds if each is "right".
DOORS = """
async def run(task, model):
    messages, chosen = [{"role": "user", "content": task.prompt}], []
    for turn in range(3):
        gold = "right" if task.data.get("gold") else None
        chosen.append(await model.choose("door", messages, ["left", "right"], gold))
        messages.append({"role": "assistant", "content": chosen[-1]})
        messages.append({"role": "user", "content": f"You are in room {turn}."})
    return set(chosen) == {"right"}
"""


def prefers(request, **weights):
    odds = letter_odds(request, weights)
    return replies.Reply(max(odds, key=odds.get), alternatives=odds)


def all_right(request):
    return prefers(request, right=99) if request["model"] == "decider" else "right"


@contextmanager
def doors(folder, respond=all_right, train=2, dev=0, gold=False, source=DOORS, **options):
    """A project with a decision model. Its tasks have the ids and prompts t0, t1, ..."""
    splits = ["train"] * train + ["dev"] * dev
    rows = [
        {"id": f"t{i}", "prompt": f"t{i}", "split": s, "gold": gold} for i, s in enumerate(splits)
    ]
    with simulated_server(respond) as server:
        decider = {"base_url": server.url, "model": "decider", "price": {"call": 0.0001}}
        options["decider"] = decider | options.get("decider", {})
        yield write_project(folder, server.url, tasks=rows, source=source, **options), server


async def shadowed(config, **options):
    """Collect what is missing, then shadow it."""
    async with open_session(config) as session:
        await collect(session)
        return await shadow(session, **options)
