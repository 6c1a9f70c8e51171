import csv
import json
from datetime import timedelta

import pytest
from support.written_lake import WrittenLake

from switchpoint.cli import main
from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.tables.core import RUNS
from switchpoint.stages.fit import fit, fit_file
from switchpoint.stages.records import (
    compare_snapshots,
    export_records,
    list_snapshots,
    load,
    rebuild,
    records,
)
from switchpoint.storage.compaction import compact


@pytest.fixture
def lake(tmp_path):
    lake = WrittenLake(tmp_path)
    for i in range(18):
        features = {"size": i / 7, "odd": i % 2 == 1, "topic": ["=sql", "web"][i % 4 > 1]}
        signals = {"doubt": [(i * t % 7) / 9 for t in range(8)]}
        ab, window = ["01", "11", "00"][i % 3], (1 + i % 4, 4 + i % 2)
        lake.pair(f"t{i:02}", ab, 8, window, signals=signals, features=features)
    return lake.store()


def test_an_old_snapshot_is_rebuilt_after_collection_corrections_and_compaction(lake, caplog):
    first = records(lake.path)
    lake.pair("later", "01", window=(2, 2), features={"new": 1}).label("t00", (3, 3), "v2").store()
    lake.correct_window("t03", "set", 1, 2)
    lake.correct_outcome("t01", "strong", "failure")
    lake.project.update_setup(teacher_version="v2")
    lake.path.write_text('checkpoint = "proposal"\n[fit]\ndiagnostics = []')
    assert records(lake.path).hash != first.hash
    compact(lake.lake, fewest=2, grace=timedelta(0))
    assert len(lake.lake.files("episodes")) == 1
    lake.lake.delete(f"snapshots/{first.id}/records.parquet")
    with pytest.raises(UserError, match="--rebuild"):
        load(lake.project, first.id)

    again = rebuild(lake.path, first.id[:6])
    assert f"Snapshot {first.id} replaces" in caplog.text
    assert (again.id, again.hash) == (first.id, first.hash)
    assert len(load(lake.project).records) == 18


def test_a_rebuild_from_other_rows_is_refused(lake):
    first = records(lake.path)
    lake.lake.delete(f"labels/{lake.lake.files('labels')[0]}")
    with pytest.raises(UserError, match="rows of labels"):
        rebuild(lake.path, first.id)


def test_the_same_records_are_stored_once(lake):
    first = records(lake.path)
    manifest = lake.lake.read(f"snapshots/{first.id}/manifest.json")
    second = records(lake.pair("held out", "01", split="dev").store().path)
    assert (first.new, second.new, second.id) == (True, False, first.id)
    assert lake.lake.read(f"snapshots/{first.id}/manifest.json") == manifest


def test_as_of_takes_a_run_or_a_time(lake):
    run = {"run_id": "run-one", "command": "collect", "started_at": now(), "status": "done"}
    lake.lake.append(RUNS, [run])
    expected, moment = records(lake.path).hash, now()
    lake.pair("later", "11").store()
    assert records(lake.path).hash != expected
    in_tokyo = f"{moment + timedelta(hours=9)}+09:00"
    assert {records(lake.path, as_of=at).hash for at in ("run-one", moment, in_tokyo)} == {expected}
    with pytest.raises(UserError, match="neither one run"):
        records(lake.path, as_of="yesterday")


def test_the_difference_names_options_columns_and_records(lake):
    first = records(lake.path)
    for i in range(0, 18, 3):
        lake.label(f"t{i:02}", (2, 2) if i == 0 else (1 + i % 4, 4 + i % 2), "v2")
    lake.pair("later", "11").store()
    records(lake.path, teacher_version="v2", diagnostics=[], where="task_id <> 't01' -- noisy")
    found = compare_snapshots(lake.path, first.id)
    assert found.settings["teacher_version"] == ("v1", "v2")
    assert found.columns_removed == ["lower_doubt", "upper_doubt"]
    changes = [(record.task_id, record.change) for record in found.records]
    assert changes == [("later", "added"), ("t00", "changed"), ("t01", "removed")]
    assert (found.records[1].values["b"], found.unchanged) == ((4, 2), 16)
    assert fit(lake.path, snapshot=first.id).model.snapshot == first.id
    assert len(list_snapshots(lake.path).snapshots) == 2


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_export_fits_to_the_same_model(lake, tmp_path, suffix):
    expected = fit(lake.path).model
    export_records(lake.path, tmp_path / f"out.{suffix}")
    model = fit_file(tmp_path / f"out.{suffix}")
    assert model.w == pytest.approx(expected.w) and model.beta == pytest.approx(expected.beta)


def test_the_command_exports_lists_compares_and_rebuilds(lake, tmp_path, capsys):
    def run(*words):
        assert main(["records", "--config", str(lake.path), *words]) == 0
        return capsys.readouterr().out

    first = json.loads(run("--json", "--export", str(tmp_path / "out.csv")))["id"]
    with (tmp_path / "out.csv").open() as file:
        assert {row["x_topic"] for row in csv.DictReader(file)} == {"'=sql", "web"}
    lake.correct_window("t00", "set", 2, 3)
    assert "18 records" in run("--where", "features->>'topic' <> 'art'")
    assert "a 1 → 2; b 4 → 3" in run("--diff", first)
    assert "same hash" in run("--rebuild", first)
    assert f"{first} (current)" in run("--list")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--where", "colour = 1"], "colour"),
        (["--where", "true) FROM tasks; SELECT (1"], "cannot be applied"),
        (["--teacher-version", "v9"], "v1 (teacher)"),
        (["--rebuild", "../.."], "no snapshot"),
        (["--list", "--where", "true"], "take no option"),
    ],
)
def test_bad_options_name_their_cause(lake, capsys, words, cause):
    assert main(["records", "--config", str(lake.path), *words]) == 2
    assert cause in capsys.readouterr().err
