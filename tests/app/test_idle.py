"""A stage with nothing to buy starts no flow."""

import asyncio
import json
from unittest import mock

import pytest
from support.collecting import query
from support.delegation import doors, shadowed

from switchpoint.cli import main
from switchpoint.flows import spending
from switchpoint.stages.collect import CollectPlan


@pytest.fixture
def flows(monkeypatch):
    """The stages that were to run as flows. They run without, as Prefect is slow to start."""
    started = []

    def spend(stage, project, until, **options):
        started.append(stage.__name__)
        return spending.without_flow(stage, project, **options)

    monkeypatch.setattr(spending, "spend", spend)
    return started


def test_a_flow_starts_only_for_work(tmp_path, flows, capsys):
    with doors(tmp_path) as (config, server):
        for _ in range(2):
            for command in ("collect", "label", "shadow"):
                assert main([command, "--config", str(config), "--json"]) == 0
                assert json.loads(capsys.readouterr().out)["pending"] == 0
    assert flows == ["collect", "shadow"]
    assert query(config, "SELECT count(*) FROM calls") == [(len(server.ledger),)]


def test_work_that_the_plan_did_not_see_is_done_in_a_flow(tmp_path, flows):
    nothing = CollectPlan(tasks=0, pairs=0, episodes={})
    with (
        doors(tmp_path) as (config, _),
        mock.patch("switchpoint.stages.collect.plan_collect", return_value=nothing),
    ):
        assert main(["collect", "--config", str(config)]) == 0
    assert flows == ["collect"] and query(config, "SELECT count(*) FROM pairs") == [(2,)]


def test_a_wrong_until_is_refused_with_nothing_to_do(tmp_path, flows, capsys):
    with doors(tmp_path) as (config, _):
        asyncio.run(shadowed(config))
        assert main(["collect", "--config", str(config), "--until", "dawn"]) == 2
    assert "'dawn' is not a time" in capsys.readouterr().err and not flows
