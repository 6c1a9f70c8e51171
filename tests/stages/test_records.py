import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.written_lake import WrittenLake

from switchpoint.cli import main
from switchpoint.labeling.records import to_records
from switchpoint.stages.fit import fit
from switchpoint.stages.records import load, records
from switchpoint.storage.database import fetch

POWERS = {"mark": [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]}  # a sum of these names the steps in it


def rows(lake):
    """The records as users see them, by task."""
    lake.store()
    records(lake.path)
    return {row["task_id"]: row for row in fetch(lake.project.connect(), "FROM records")}


@pytest.mark.parametrize(
    ("mode", "steps", "a", "b", "lower", "upper"),
    [
        ("after_action", (1, 1), 1, 1, 0, 1),
        ("after_action", (3, 4), 3, 4, 3, 15),
        ("after_action", (5, 6), 5, 5, 15, 31),
        ("proposal", (0, 0), 1, 1, 0, 1),
        ("proposal", (3, 4), 4, 5, 7, 31),
        ("proposal", (5, 6), 6, 6, 31, 63),
    ],
)
def test_a_window_is_bounded_by_the_risk_before_a_and_at_b(
    tmp_path, mode, steps, a, b, lower, upper
):
    lake = WrittenLake(tmp_path, f'checkpoint = "{mode}"')
    record = rows(lake.pair("t", "01", window=steps, signals=POWERS))["t"]
    assert (record["kind"], record["a"], record["b"]) == ("interval", a, b)
    assert (record["lower_mark"], record["upper_mark"]) == (lower, upper)
    assert (record["lower_elapsed"], record["upper_elapsed"]) == (a - 1, b)


@pytest.mark.parametrize(("mode", "risk"), [("after_action", 31), ("proposal", 63)])
def test_a_shared_success_is_censored_at_the_last_checkpoint(tmp_path, mode, risk):
    lake = WrittenLake(tmp_path, f'checkpoint = "{mode}"')
    record = rows(lake.pair("t", "11", signals=POWERS))["t"]
    assert (record["kind"], record["lower_mark"], record["upper_mark"]) == ("right", risk, None)


def test_edge_cases_keep_their_record_and_say_why(tmp_path):
    lake = WrittenLake(tmp_path).pair("00", "00").pair("10", "10", steps=1)
    lake.pair("short01", "01", steps=1).pair("short11", "11", steps=1).pair("new", "01")
    lake.pair("abstains", "01", window="abstained").pair("broken", "01", window="invalid")
    lake.pair("rejected", "01", window=(2, 3)).store().correct_window("rejected", "reject")
    lake.pair("flat", "01", window=(2, 3), signals={"elapsed": [1, 0, 0, 0, 1, 0]})
    lake.pair("calm", "11", signals={"elapsed": [0] * 6})
    found = {
        task: (r["kind"], r["reason"], r["lower_elapsed"], r["upper_elapsed"])
        for task, r in rows(lake).items()
    }
    assert found == {
        "00": ("cure", None, None, None),
        "10": ("cure", None, None, None),
        "short01": ("incidence_only", "no_checkpoint", None, None),
        "short11": ("incidence_only", "no_checkpoint", None, None),
        "calm": ("incidence_only", "no_risk", None, None),
        "new": ("interval", "unlabelled", 0, 5),
        "abstains": ("interval", "abstained", 0, 5),
        "broken": ("interval", "invalid", 0, 5),
        "rejected": ("interval", "rejected", 0, 5),
        "flat": ("interval", "no_signal_in_window", 0, 2),
    }


def test_counts_reconcile_and_an_outage_makes_no_record(tmp_path):
    lake = WrittenLake(tmp_path, repeats=2).pair("dev", "01", split="dev")
    lake.pair("a", "01", group="g").pair("a", "11", repeat=1, group="g")
    lake.pair("b", "0-").pair("b", "00", repeat=1).pair("c", "11", steps=2).store()
    counts = records(lake.path, where="steps > 2").counts
    assert (counts.tasks, counts.training_tasks, counts.wanted_pairs) == (4, 3, 6)
    assert (counts.incomplete_pairs, counts.filtered_pairs, counts.records) == (2, 1, 3)
    assert sum(counts.ab.values()) == sum(counts.kinds.values()) == 3
    found = load(lake.project).records.select("task_id", "weight", "cluster").rows()
    assert found == [("a", 0.5, "g"), ("a", 0.5, "g"), ("b", 1.0, "b")]


def test_dead_and_mostly_missing_signals_are_left_out_and_elapsed_stays(tmp_path):
    signals = {"dead": [0] * 6, "patchy": [1] + [None] * 5, "gap": [1, None, 1, 1, 1, 1]}
    lake = WrittenLake(tmp_path).pair("a", "11", signals=signals | POWERS).pair("b", "11", steps=2)
    found = rows(lake)
    assert (found["a"]["lower_gap"], found["b"]["lower_gap"]) == (4, 0)
    assert records(lake.path).left_out == {
        "dead": "always zero",
        "patchy": "missing at 67% of checkpoints",
    }
    chosen = records(lake.path, diagnostics=["mark", "typo"])
    assert chosen.diagnostics == ["elapsed", "mark"] and "'typo'" in chosen.warnings[0]


def test_logprob_scopes_are_never_pooled(tmp_path):
    lake = WrittenLake(tmp_path)
    for name, scope in (("a", "action"), ("b", "action"), ("c", "output")):
        lake.pair(name, "11", signals={"uncertainty": [0.5] * 6}, scope=scope)
    assert [r["lower_uncertainty"] for r in rows(lake).values()] == [2.5, 2.5, 0]
    assert "other tokens" in records(lake.path).warnings[0]
    assert fit(lake.path).model.logprob_scope == "action"


def test_only_what_production_has_is_kept(tmp_path):
    lake = WrittenLake(tmp_path, '[deployment]\nsignals = ["repeat"]\nfeatures = false')
    lake.pair("a", "11", signals=POWERS | {"repeat": [1] * 6}, features={"size": 2}).store()
    built = records(lake.path)
    assert (built.diagnostics, built.features) == (["elapsed", "repeat"], [])


def test_task_features_keep_their_types_and_gaps(tmp_path):
    lake = WrittenLake(tmp_path).pair("a", "11", features={"n": 2, "flag": True, "topic": "x"})
    found = rows(lake.pair("b", "00", features={"topic": 3}))
    assert [(r["x_n"], r["x_flag"], r["x_topic"]) for r in found.values()] == [
        (2.0, True, "x"),
        (None, None, "3"),
    ]


@given(st.lists(st.floats(0, 9), min_size=1, max_size=12), st.data())
def test_an_interval_always_has_risk_inside(values, data):
    a = data.draw(st.integers(1, len(values)))
    b = data.draw(st.integers(a, len(values)))
    pair = {"task_id": "t", "repeat": 0, "cluster": "t", "ab": "01", "c": len(values)}
    pairs = pl.DataFrame([pair | {"a": a, "b": b, "status": "ok", "source": "teacher"}])
    sums = pl.DataFrame({"u": [pl.Series(values).cum_sum()]})
    record = to_records(pairs, sums, ["u"]).row(0, named=True)
    if any(values):
        assert record["upper_u"] > record["lower_u"] == sum(values[: record["a"] - 1])
    else:
        assert record["kind"] == "incidence_only"


def test_the_commands_build_and_fit_and_the_model_names_its_snapshot(tmp_path, capsys):
    lake = WrittenLake(tmp_path)
    for i in range(12):
        lake.pair(f"t{i}", ["01", "11", "00"][i % 3], 4 + i % 5, window=(1 + i % 2, 3))
    lake.store()
    assert main(["records", "--config", str(lake.path), "--json"]) == 0
    snapshot = json.loads(capsys.readouterr().out)["id"]
    assert main(["fit", "--config", str(lake.path)]) == 0
    assert "Few interval records (4)" in capsys.readouterr().err
    model = json.loads(lake.lake.read("model.json"))
    assert (model["snapshot"], model["w"], [*model["gamma"]]) == (
        snapshot,
        {"elapsed": 1},
        ["intercept"],
    )
    assert fetch(lake.project.connect(), "SELECT diagnostic, w FROM weights") == [
        {"diagnostic": "elapsed", "w": 1}
    ]
    lake.correct_window("t0", "set", 2, 2)
    assert main(["fit", "--config", str(lake.path)]) == 0
    assert "differs from what the lake" in capsys.readouterr().err


def test_with_nothing_to_fit_it_says_what_is_missing(tmp_path, capsys):
    (tmp_path / "switchpoint.toml").write_text("")
    assert main(["fit", "--config", str(tmp_path)]) == 0
    assert "no tasks" in capsys.readouterr().out
    lake = WrittenLake(tmp_path).pair("a", "01", split="dev").store()
    assert "training split" in fit(lake.path).missing
    assert "both Cheap and Strong" in fit(lake.pair("b", "0-").store().path).missing
    assert fit(lake.pair("c", "00").store().path).model.records["cure"] == 1
