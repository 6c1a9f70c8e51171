"""A project that an earlier release stored, from scripted models. Never write its archive anew."""

import tarfile
from pathlib import Path

import pytest
from support.collecting import collected, is_cheap, query
from support.evaluating import evaluated, looping, rows

import switchpoint
from switchpoint.schemas.policy import load_policy
from switchpoint.stages.label import plan_label
from switchpoint.stages.project import Project

POLICY = "6f0b6892a8fa138fb6e7e5aa"


@pytest.fixture
def earlier(tmp_path):
    with looping(tmp_path, tasks=rows(train=24)) as project:
        with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        yield project


def test_it_opens_whole_and_gives_the_same_training_set(earlier):
    config, _ = earlier
    assert query(config, "SELECT ab, count(*) FROM pairs GROUP BY ab ORDER BY ab") == [
        ("01", 24),
        ("11", 48),
    ]
    counts = ", ".join(f"(SELECT count(*) FROM {v})" for v in ("steps", "records", "windows"))
    assert query(config, f"SELECT {counts}, round(sum(cost), 6) FROM spend") == [
        (578, 24, 8, 3.272)
    ]
    assert load_policy(config.parent / "lake/policy.json").id == POLICY
    switchpoint.records(config)
    assert (config.parent / "lake/snapshots/CURRENT").read_text() == "76221a20c40c"


async def test_nothing_in_it_is_bought_again_and_its_episodes_still_replay(earlier):
    config, server = earlier
    await collected(config)
    assert not plan_label(Project.open(config)).pairs
    assert (await evaluated(config)).policy_id == POLICY and not server.ledger
    config.write_text(config.read_text().replace('["raw"]', '["raw", "trimmed"]'))
    result = await evaluated(config)
    assert result.bought and not result.live_runs
    assert not any(is_cheap(call.request) for call in server.ledger)
