"""A scripted world in which a handoff plainly pays, and helpers around `evaluate`."""

from contextlib import contextmanager

from support.collecting import is_cheap, task_of, turn_of
from support.world import simulated_project

from switchpoint.stages.evaluate import evaluate
from switchpoint.stages.session import open_session

AGENT = """
async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for turn in range(3):
        reply = await model.chat(messages)
        messages += [reply, {"role": "user", "content": f"result {turn}"}]
    return reply["content"] == "move 3"
"""


def respond(request):
    """Cheap repeats its first move on every third task. Strong always recovers."""
    lost = is_cheap(request) and int(task_of(request).split()[0]) % 3 == 0
    return f"move {1 if lost else turn_of(request)}"


def rows(train=12, dev=36, test=12):
    sizes = {"train": train, "dev": dev, "test": test}
    return [
        {"id": f"{split}-{n}", "prompt": f"{n} {split}", "split": split}
        for split, size in sizes.items()
        for n in range(size)
    ]


@contextmanager
def looping(folder, respond=respond, **options):
    defaults = {"tasks": rows(), "source": AGENT, "deployment": {"styles": ["raw"]}}
    with simulated_project(folder, respond, **defaults | options) as project:
        yield project


async def evaluated(config, **options):
    async with open_session(config) as session:
        return await evaluate(session, **options)
