import json
import random

import numpy as np
import pytest
from scipy.stats import binomtest
from support.collecting import THREE_TURNS, collected, query, turn_of
from support.labelling import asked_about, labelled, taught, teacher_requests, window, written
from support.planting import planted_in_top
from support.world import simulated_project
from support.written_lake import WrittenLake

from switchpoint.cli import main
from switchpoint.fitting.crossfit import window_chances
from switchpoint.fitting.synthetic import draw, example_parameters
from switchpoint.stages.auditing.measuring import audit_teacher, plan_audit
from switchpoint.stages.auditing.ranking import audit
from switchpoint.stages.auditing.verification import probes
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session

THREE = [f"01-train-{i}" for i in range(3)]


async def measured(config, **options):
    async with open_session(config) as session:
        return await audit_teacher(session, **options)


def flags(result):
    return {suspect.task_id: suspect.flags for suspect in result.suspects}


def test_each_kind_of_suspect_is_named_and_a_corrected_window_is_none(tmp_path, capsys):
    loops = {"repeat": [1, 0, 1, 1, 0, 0], "uncertainty": [0.2] * 6}
    lake = WrittenLake(tmp_path)
    windows = {"good": (3, 4), "whole": (1, 5), "first": (1, 1), "quiet": (2, 2), "fixed": (1, 5)}
    for name, marked in (windows | {"invalid": "invalid", "abstained": "abstained"}).items():
        lake.pair(name, "01", window=marked, signals=loops)
    lake.store().correct_window("fixed", "set", 3, 4)
    result = audit(lake.path)
    assert flags(result) == {
        "whole": ["whole_episode"],
        "first": ["first_step"],
        "quiet": ["no_signal"],
        "invalid": ["invalid"],
        "abstained": ["abstained"],
        "good": [],
    }
    assert (result.suspects[-1].task_id, result.flagged, result.corrected) == ("good", 5, 1)
    assert "No model judged" in result.notes[0]
    assert main(["audit", "--config", str(lake.path)]) == 0
    assert "it covers the whole episode" in capsys.readouterr().out


def test_a_teacher_that_always_marks_the_first_step_is_told_on(tmp_path):
    lake = WrittenLake(tmp_path)
    for name in range(12):
        lake.pair(f"t{name}", "01", window=(1, 2))
    result = audit(lake.store().path)
    assert result.flags["first_step"] == 12
    assert "100% of the windows" in result.notes[0]


def test_an_empty_project_has_nothing_to_audit(tmp_path, capsys):
    (tmp_path / "switchpoint.toml").touch()
    assert main(["audit", "--json", "--config", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["suspects"] == []


def test_a_window_does_not_judge_itself():
    sample = draw(example_parameters(2, 2), 80, np.random.default_rng(0))
    records, rows = sample.records, np.flatnonzero(sample.records.kind == "interval")
    sums = list(sample.cumulative[rows] + 0.01 * np.arange(1, 11)[:, None])
    a = np.arange(len(rows)) % 8 + 1
    b = a + 1
    # The first window's three places cover its episode. Their chances add to 1 only if moving it
    # leaves the models that judge it as they were.
    chances = []
    for first, last in ((1, 3), (4, 5), (6, 10)):
        a[0], b[0] = first, last
        records.lower[rows] = [u[t - 2] * (t > 1) for u, t in zip(sums, a, strict=True)]
        records.upper[rows] = [u[t - 1] for u, t in zip(sums, b, strict=True)]
        chances.append(window_chances(records, rows, sums, a, b)[0])
    assert sum(chances) == pytest.approx(1)


async def test_planted_windows_rise_to_the_top(tmp_path):
    with simulated_project(tmp_path, tasks=400) as (config, _):
        await collected(config)
        version = (await labelled(config)).teacher_version
    project = Project.open(config)
    trials = [planted_in_top(project, version, random.Random(seed)) for seed in range(2)]
    found, planted, _ = np.sum(trials, axis=0)
    assert planted >= 10
    assert found >= planted / 2


def test_luck_comes_from_a_tasks_other_repeats(tmp_path):
    lake = WrittenLake(tmp_path)
    for name, outcomes in {
        "steady": ["01"] * 3,
        "lucky": ["01", "11", "10"],
        "one": ["01"],
    }.items():
        for repeat, ab in enumerate(outcomes):
            lake.pair(name, ab, window=(2, 3), repeat=repeat, signals={"repeat": [1] * 6})
    result = audit(lake.store().path)
    assert result.luck.model_dump() == pytest.approx(
        {"tasks": 2, "pairs": 4, "luck": 1 / 4, "cheap_solves": 1 / 4, "strong_fails": 1 / 8}
        | {"rate": 4 / 6, "rate_against_itself": 1 / 6}
    )
    assert flags(result) == {"lucky": ["luck"], "steady": [], "one": []}
    forked = {(probe.task_id, probe.repeat) for probe in probes(lake.project.connect(), "raw")}
    assert forked == {("lucky", 0), ("steady", 0), ("one", 0)}


async def test_second_opinions_measure_agreement_and_change_no_window(tmp_path):
    def teach(request):
        if request["model"] == "other-teacher":
            return [window(1, 1), window(2, 2), window(None, None)][int(asked_about(request)[-1])]
        return window(1, 1)

    with written(tmp_path, teach, 3) as (config, server):
        await labelled(config)
        assert plan_audit(config, second_opinion=2).second_opinions.pairs == 2
        (itself,) = (await measured(config, second_opinion=2)).agreement
        assert (itself.itself, itself.asked, itself.identical) == (True, 2, 1)
        assert not plan_audit(config, second_opinion=2).buys
        assert len(teacher_requests(server)) == 5

        second = f'[teacher.second]\nbase_url = "{server.url}"\nmodel = "other-teacher"\n'
        config.write_text(f"{config.read_text()}\n{second}price = {{ call = 1 }}\n")
        assert (await measured(config, second_opinion=9, limit=1)).spent == pytest.approx(1)
        result = await measured(config, second_opinion=9)
    other = next(found for found in result.agreement if not found.itself)
    assert (other.asked, other.compared, other.overlap, other.overlap_by_chance) == (3, 2, 0.5, 0.5)
    assert [task for task, found in flags(result).items() if "disputed" in found] == [THREE[1]]
    assert result.suspects[0].task_id == THREE[1]
    assert query(config, "SELECT DISTINCT a, b, cost FROM windows") == [(1, 1, 0.02)]


@pytest.mark.parametrize("mode", ["after_action", "proposal"])
async def test_forks_measure_rescue_before_inside_and_after(tmp_path, capsys, mode):
    def respond(request):
        if "teacher" in request["model"]:
            return window(5, 5) if asked_about(request) == THREE[2] else window(3, 3)
        wasted = sum(message["content"] == "no" for message in request["messages"])
        return "ok" if "strong" in request["model"] and wasted <= 3 else "no"

    source = THREE_TURNS.replace("range(3)", "range(6)")
    with taught(tmp_path, names=THREE, source=source, checkpoint=mode) as (config, server):
        server.respond = respond
        await collected(config)
        await labelled(config)
        bought = len(server.ledger)
        assert plan_audit(config, verify=9).verify.forks == 8
        assert (await measured(config, verify=9, limit=1)).verification.windows == 1
        result = await measured(config, verify=9)
        assert not plan_audit(config, verify=9).buys
    assert {call.model for call in server.ledger[bought:]} == {"simulated-strong"}
    assert min(turn_of(call.request) for call in server.ledger[bought:]) == 2
    places = result.verification.places
    assert [(p.place, p.rescued, p.forks, p.rate_inside) for p in places] == [
        ("before", 3, 3, 2 / 3),
        ("inside", 2, 3, 2 / 3),
        ("after", 0, 2, 1),
    ]
    wilson = binomtest(2, 3).proportion_ci(method="wilson")
    assert (places[1].low, places[1].high) == pytest.approx(tuple(wilson))
    assert [task for task, found in flags(result).items() if "forks_disagree" in found] == THREE[2:]
    assert main(["audit", "--verify", "3", "--config", str(config)]) == 0
    assert "measured by raw forks of 3 windows" in capsys.readouterr().out
