"""The `alfworld` agent on TextWorld, its worker processes and its task file."""

import importlib.util
import json
import os
import random
import re
import sys
import tarfile
from contextlib import aclosing

import pytest
from support.alfworld_game import write_game
from support.built_in import play, scripts

from switchpoint.agents.alfworld import agent
from switchpoint.agents.alfworld import tasks as alfworld_tasks
from switchpoint.agents.workers import Pool, Worker
from switchpoint.cli import main
from switchpoint.schemas.errors import UserError
from switchpoint.storage.task_file import read_tasks

needs_alfworld = pytest.mark.skipif(
    not importlib.util.find_spec("alfworld"), reason="the alfworld extra is not installed"
)
GAME = "switchpoint.agents.alfworld.game"
STOCK = f"from {GAME} import Player, serve; serve(Player())"
SEARCH = ["go to desk 1", "take mug 1 from desk 1", "go to drawer 1", "take mug 1 from drawer 1"]


def task(name, game):
    return {"id": name, "prompt": f"Your task is to: fetch mug {name}.", "game": str(game)}


@needs_alfworld
async def test_a_pair_runs_with_the_five_diagnostics(tmp_path):
    cheap = ["wait", "wait", "go to desk 1", "go to door 1", "go to desk 1", "I will go home."]
    episodes, requests = await play(
        tmp_path / "project",
        scripts(cheap, SEARCH),
        tasks=[task("a", write_game(tmp_path / "game"))],
        agent="alfworld",
        agent_options={"workers": 1},
        max_steps=7,
    )
    assert (episodes["a", "strong"]["success"], episodes["a", "strong"]["steps"]) == (True, 2)
    assert episodes["a", "cheap"]["reason"] == "step_limit"
    signals = episodes["a", "cheap"]["signals"]
    assert signals["repeat"] == [0, 1, 0, 0, 0, 0]
    assert signals["unchanged"] == [0, 1, 0, 0, 0, 0]
    assert signals["cycle"] == [0, 0, 0, 0, 1, 0]
    assert signals["invalid"] == [0, 0, 0, 0, 0, 1]
    assert all(signals["uncertainty"])
    first, other = (r["messages"] for r in requests if len(r["messages"]) == 2)
    assert first == other  # both arms start from the same state, in a worker that is reused
    assert first[1]["content"].startswith("You see a desk 1 and a drawer 1.\n\nYour task is to: ")


@needs_alfworld
async def test_games_end_alike_at_concurrency_1_and_8(tmp_path):
    places = ["Desk", "Drawer"]
    tasks = [task(str(i), write_game(tmp_path / str(i), place)) for i, place in enumerate(places)]

    def search(request):
        listed = re.findall(r"^- (.+)$", request["messages"][-1]["content"], re.MULTILINE)
        return next(command for command in (*SEARCH[1::2], *SEARCH[::2]) if command in listed)

    seen = []
    for width in (1, 8):
        episodes, requests = await play(
            tmp_path / f"width-{width}",
            search,
            tasks=tasks,
            agent="alfworld",
            agent_options={"workers": width},
        )
        assert [episodes[t["id"], "cheap"]["steps"] for t in tasks] == [2, 3]
        seen.append(sorted(map(json.dumps, requests)))
    assert seen[0] == seen[1]


@needs_alfworld
async def test_a_hung_reset_is_no_outcome(tmp_path):
    os.mkfifo(tmp_path / "game.tw-pddl")  # opening it waits for a writer that never comes
    episodes, requests = await play(
        tmp_path / "project",
        scripts(SEARCH, SEARCH),
        tasks=[task("a", tmp_path / "game.tw-pddl")],
        agent="alfworld",
        agent_options={"seconds": 1},
    )
    assert [episode["ending"] for episode in episodes.values()] == ["no_outcome"] * 2
    assert all("no reply in 1 s" in episode["detail"] for episode in episodes.values())
    assert requests == []


@needs_alfworld
async def test_a_real_game_plays_as_on_stock_textworld(shared_data, tmp_path):
    with tarfile.open(shared_data / "alfworld.tar.xz") as archive:
        member = next(member for member in archive if member.name.endswith("game.tw-pddl"))
        archive.extract(member, tmp_path, filter="data")
    (found,) = alfworld_tasks.read_tasks(tmp_path / "alfworld")
    ours, stock = await Worker.of_module(GAME), await Worker.start([sys.executable, "-c", STOCK])
    rng, request, texts = random.Random(0), found.data, []
    try:
        for _ in range(15):
            state = await ours.ask(request, 300)
            assert state == await stock.ask(request, 300)
            texts.append(state["text"])
            request = {"command": rng.choice(state["commands"])}
    finally:
        await ours.close()
        await stock.close()
    assert found.prompt in texts[0] and len(set(texts)) > 5
    assert found.features["places"] == len(re.findall(r"\ba \w+ \d+", texts[0]))


async def test_workers_are_recycled():
    program = "from switchpoint.agents.child import os, serve; serve(lambda _: {'id': os.getpid()})"
    pids = []
    async with aclosing(Pool(lambda: Worker.start([sys.executable, "-c", program]), 1, 2)) as pool:
        for _ in range(4):
            async with pool.lease() as worker:
                pids.append((await worker.ask({}, 60))["id"])
    assert pids[0] == pids[1] != pids[2] == pids[3]


async def test_without_the_extra_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "textworld", None)
    with pytest.raises(UserError, match=r"switchpoint\[alfworld\]"):
        async with agent({}, tmp_path):
            pass


def test_the_download_folder_becomes_a_task_file(tmp_path, capsys):
    games, out = tmp_path / "download" / "json_2.1.1", tmp_path / "tasks.jsonl"
    name = "pick_heat_then_place_in_recep-Mug-None-Drawer-1"
    for trial in "abc":
        write_game(games / "train" / name / trial)
    write_game(games / "valid_unseen" / name / "d")
    write_game(games / "valid_unseen" / name / "e", solvable=False)
    write_game(games / "valid_seen" / name.replace("Mug", "AppleSliced") / "f")
    command = ["tasks", "alfworld", "--out", str(out)]
    assert main([*command, str(games.parent), "--train", "2"]) == 0
    tasks = list(read_tasks(out))
    assert [task.split for task in tasks] == ["train", "train", "test"]
    assert tasks[0].prompt == "Your task is to: fetch a mug." and len(tasks[0].features) == 12
    raised = {name: value for name, value in tasks[0].features.items() if value}
    assert raised == {"heat": 1, "dish": 1, "target_closes": 1, "places": 2, "closing_places": 1}

    assert main([*command, str(tmp_path)]) == 2
    assert "alfworld-download" in capsys.readouterr().err
    (games / "train" / name / "a" / "game.tw-pddl").write_text("{")
    assert main([*command, str(games)]) == 2
    assert "a/game.tw-pddl: not an ALFWorld game" in capsys.readouterr().err
