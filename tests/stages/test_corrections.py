import json

import pytest
from support.collecting import query
from support.written_lake import WrittenLake

from switchpoint.cli import main
from switchpoint.stages.records import build

WINDOWS = "SELECT task_id, a, b, status, source FROM windows ORDER BY task_id, repeat"
BEFORE = [
    ("007", 2, 3, "ok", "teacher"),
    ("=b", 1, 1, "ok", "teacher"),
    ("c", None, None, "abstained", "teacher"),
]


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = WrittenLake(tmp_path).pair("007", "01", window=(2, 3)).pair("=b", "01", window=(1, 1))
    return written.pair("c", "01", window="abstained").pair("d", "11").pair("e", "0-").store()


def window(*words):
    return main(["window", *words])


def test_corrections_are_appended_attributed_and_reversible(lake, capsys):
    assert window("set", "007", "4", "5", "--why", "It loops later.", "--author", "me") == 0
    row = "SELECT a, b, status, source, reason, author FROM windows WHERE task_id = '007'"
    assert query(lake.path, row) == [(4, 5, "ok", "manual", "It loops later.", "me")]
    assert build(lake.project).records.select("lower_elapsed", "upper_elapsed").row(0) == (3, 5)
    assert window("reject", "007") == 0
    assert build(lake.project).records.select("reason", "a", "b").row(0) == ("rejected", 1, 5)
    assert window("undo", "007") == window("undo", "007") == 0
    assert query(lake.path, WINDOWS) == BEFORE
    capsys.readouterr()
    window("log", "--json")
    log = json.loads(capsys.readouterr().out)
    assert [(c["action"], c["a"], c["in_force"]) for c in log] == [
        ("set", 4, False),
        ("reject", None, False),
        ("undo", None, False),
    ]


def test_set_takes_checkpoints_in_proposal_mode_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lake = WrittenLake(tmp_path, 'checkpoint = "proposal"').pair("a", "01").store()
    assert window("set", "a", "1", "6") == 0
    assert query(lake.path, "SELECT a, b FROM windows") == [(1, 6)]
    assert query(lake.path, "SELECT a, b, in_force FROM corrections") == [(1, 6, True)]


def test_an_outcome_correction_moves_the_pair_and_back(lake):
    ab = "SELECT ab FROM pairs WHERE task_id = '007'"
    for words, expected in (("cheap success", [("11",)]), ("strong exclude", [])):
        assert window("outcome", "007", *words.split()) == 0
        assert (query(lake.path, ab), query(lake.path, WINDOWS)) == (expected, BEFORE[1:])
    assert window("outcome", "007", "cheap", "undo") == window("outcome", "007", "strong", "undo")
    assert query(lake.path, WINDOWS) == BEFORE


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set 007 0 2", "has checkpoints 1 to 5"),
        ("set 007 2 6", "has checkpoints 1 to 5"),
        ("set 007 3 2", "starts at 3, after its end at 2"),
        ("set 0077 1 2", "did you mean 007?"),
        ("set 007 1 2 --repeat 4", "no repeat 4"),
        ("set d 1 2", "is AB=11"),
        ("reject e", "lacks an outcome"),
        ("outcome e strong success", "no outcome to correct"),
    ],
)
def test_a_wrong_correction_names_its_cause(lake, capsys, words, cause):
    assert window(*words.split()) == 2
    assert cause in capsys.readouterr().err
    assert query(lake.path, "FROM corrections") == []


def test_repeats_must_be_told_apart(lake, capsys):
    lake.pair("007", "01", window=(1, 2), repeat=1).store()
    assert window("reject", "007") == 2
    assert "repeats [0, 1]" in capsys.readouterr().err
    assert window("reject", "007", "--repeat", "1") == 0
    assert [row[3] for row in query(lake.path, WINDOWS)[:2]] == ["ok", "rejected"]


@pytest.mark.parametrize(
    "text",
    [
        "task_id,action,a,b,arm,why\n007,set,4,5,,late\nc,reject,,,,\nd,,1,2,,\nd,failure,,,cheap,\n",
        "\ufeffReview\r\n\r\nTask ID;Action;A;B;Arm;Why\r\n007;Set;4,0;5;;late\r\n;;;;;\r\n"
        "c;REJECT;;;;\r\nd;;1;2;;\r\nd;Failure;;;Cheap;\r\n",
    ],
)
def test_a_file_corrects_windows_and_outcomes_once(lake, tmp_path, text):
    (tmp_path / "fixes.csv").write_bytes(text.encode())
    assert window("apply", "fixes.csv", "--dry-run") == 0
    assert query(lake.path, WINDOWS) == BEFORE
    assert window("apply", "fixes.csv") == window("apply", "fixes.csv") == 0
    assert query(lake.path, WINDOWS) == [
        ("007", 4, 5, "ok", "manual"),
        BEFORE[1],
        ("c", None, None, "rejected", "manual"),
        ("d", 1, 2, "ok", "manual"),
    ]
    assert len(query(lake.path, "FROM corrections")) == 4


def test_an_exported_table_stores_only_its_edits(lake, tmp_path):
    main(["sql", "SELECT task_id, a, b, status FROM windows", "--out", "all.csv"])
    file = tmp_path / "all.csv"
    file.write_text(file.read_text().replace('"\'=b",1,1', '"\'=b",2,2'))
    assert window("apply", "all.csv") == 0
    assert query(lake.path, "SELECT task_id, a, b FROM corrections") == [("=b", 2, 2)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c,,1,9,", "has checkpoints 1 to 5"),
        ("c,,1.5,2,", "a is '1.5', which is not a whole number"),
        ("c,set,1,,", "needs both a and b"),
        ("c,delete,,,", "'delete' is none of set"),
        ("c,success,,,", "needs an arm"),
        ("c,success,,,weak", "arm: "),
        ("=b,,,,", "write the action `reject`"),
        ("007,reject,,,", "corrected twice"),
    ],
)
def test_one_bad_row_stores_nothing(lake, tmp_path, capsys, row, cause):
    (tmp_path / "fixes.csv").write_text(f"task_id,action,a,b,arm\n007,set,4,5,\n{row}\n")
    assert window("apply", "fixes.csv") == 2
    error = capsys.readouterr().err
    assert "fixes.csv, line 3: " in error and cause in error
    assert query(lake.path, WINDOWS) == BEFORE
