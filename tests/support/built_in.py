"""Running a built-in agent through a real collection."""

from support.world import simulated_project

from switchpoint.stages.collect import collect
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session
from switchpoint.storage.database import fetch


async def collected(config, limit=None):
    """The episodes by (task id, arm), with `signals` as a dict of lists."""
    async with open_session(config) as session:
        await collect(session, limit=limit)
    episodes = fetch(Project.open(config).connect(), "FROM episodes")
    for episode in episodes:
        episode["signals"] = {s["name"]: s["values"] for s in episode["signals"] or ()}
    return {(episode["task_id"], episode["arm"]): episode for episode in episodes}


async def play(folder, respond, **config):
    """Return the episodes, and the bodies of the requests that the server saw."""
    with simulated_project(folder, respond, **config) as (path, server):
        return await collected(path), [call.request for call in server.ledger]


def scripts(cheap, strong, primer=0):
    """A respond function that plays each arm's replies in turn, and then the last one again."""

    def respond(request):
        replies = cheap if "cheap" in request["model"] else strong
        step = sum(message["role"] == "assistant" for message in request["messages"]) - primer
        return replies[min(step, len(replies) - 1)]

    return respond
