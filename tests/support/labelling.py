"""Collected projects with a scripted teacher."""

import json
import re
from contextlib import contextmanager

from support.collecting import THREE_TURNS, is_cheap, task_of
from support.world import simulated_project
from support.written_lake import WrittenLake

from switchpoint.agents.simulated.server import simulated_server
from switchpoint.stages.label import label
from switchpoint.stages.session import open_session


def window(start, end, reason="It loops."):
    return json.dumps({"start": start, "end": end, "reason": reason})


def asked_about(request):
    return re.search(r"# Task\n> (.*)", request["messages"][1]["content"])[1]


def with_teacher(teacher):
    """A `respond` whose arms play the AB in the task's prompt, such as "01-train-2"."""

    def respond(request):
        if "teacher" in request["model"]:
            return teacher(request)
        return "ok" if task_of(request)[0 if is_cheap(request) else 1] == "1" else "no"

    return respond


@contextmanager
def taught(folder, teach=lambda request: window(1, 2), names=("01-train-0",), **options):
    rows = [{"id": name, "prompt": name, "split": name.split("-")[1]} for name in names]
    options = {"source": THREE_TURNS} | options
    with simulated_project(folder, with_teacher(teach), tasks=rows, **options) as project:
        yield project


@contextmanager
def written(folder, teach=lambda request: window(1, 2), pairs=1, cap=100, teacher="", text=""):
    """Like `taught`, but far quicker: the pairs 01-train-0, ... of three steps are written."""
    with simulated_server(with_teacher(teach)) as server:
        table = f'base_url = "{server.url}"\nmodel = "teacher"\nprice = {{ call = 0.02 }}'
        config = f"budget = {{ per_day = {cap} }}\n[teacher]\n{table}\n{teacher}\n"
        lake = WrittenLake(folder, config, teacher_version=None)
        for name in (f"01-train-{i}" for i in range(pairs)):
            lake.pair(name, "01", steps=3, prompt=name, text=text)
        yield lake.store().path, server


async def labelled(config, **options):
    async with open_session(config) as session:
        return await label(session, **options)


def teacher_requests(server, status=200):
    return [c.request for c in server.ledger if "teacher" in c.model and c.status == status]


def edit(config, old, new):
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new, 1))
