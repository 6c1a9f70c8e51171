"""Reads that skip most of a lake give what reading all of it would."""

import random

import polars as pl
import pytest
from support.written_lake import WrittenLake

from switchpoint import Correction, correct
from switchpoint.labeling import signals
from switchpoint.schemas.tables.core import EPISODES
from switchpoint.storage.database import connect
from switchpoint.storage.export import inert
from switchpoint.storage.lake import Lake
from switchpoint.storage.trajectories import read_trajectories

NAMES = ["plain", "it's", '"], $x ?', "back\\slash {}", "=1+1", "bell\a\0", "任务"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    lake = WrittenLake(tmp_path_factory.mktemp("odd"))
    for steps, name in enumerate(NAMES, 3):
        lake.pair(name, "01", steps, signals={"own": [float(steps)] * steps}).store()
    return lake


def test_calls_are_found_by_their_tasks_whatever_those_are_named(written):
    con, keys = written.project.connect(), [f"{name}/cheap/0" for name in NAMES]
    found = read_trajectories(con, keys, NAMES)
    assert [len(found[key].steps) for key in keys] == list(range(3, 3 + len(NAMES)))
    assert found == read_trajectories(con, keys)


def test_signals_follow_the_order_of_the_keys(written):
    keys = pl.Series([f"{name}/cheap/0" for name in reversed(NAMES)])
    series = signals.by_diagnostic(signals.read(written.project.connect(), keys), None)
    sums = signals.accumulate(series, len(keys), ["own", "absent"])
    checkpoints = pl.Series(range(len(NAMES) + 1, 1, -1))
    for last, total in zip(checkpoints, signals.stacked(sums, checkpoints), strict=True):
        assert total.tolist() == [[t * (last + 1), 0] for t in range(1, last + 1)]


def test_a_correction_finds_its_task_under_the_exported_name(written):
    changes = [Correction(task_id=inert(name), a=1, b=2) for name in NAMES]
    stored = correct(changes, written.project, dry_run=True).stored
    assert [change.task_id for change in stored] == NAMES


def test_each_episode_is_seen_once_with_its_outcome_or_else_its_last_ending(tmp_path):
    chance, lake = random.Random(0), Lake(tmp_path)
    endings = {
        str(key): chance.choices(["no_outcome", "success"], [3, 1], k=chance.randint(1, 3))
        for key in range(60)
    }
    rows = [
        {"key": key, "ended": ended, "ending": ending}
        for key, own in endings.items()
        for ended, ending in enumerate(own)
    ]
    lake.append(EPISODES, chance.sample(rows, len(rows)) + rows[:5])
    expected = [
        (key, max(range(len(own)), key=lambda ended: (own[ended] == "success", ended)))
        for key, own in endings.items()
    ]
    found = connect(lake).execute("SELECT key, ended FROM all_episodes").fetchall()
    assert sorted(found) == sorted(expected)
