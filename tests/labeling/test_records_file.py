import json

import pytest

from switchpoint.cli import main
from switchpoint.labeling.records_file import read_records
from switchpoint.schemas.errors import UserError

CLEAN = """task_id,kind,x_size,x_hard,x_topic,lower_time,upper_time
a,interval,1.5,true,sql,0,2
b,interval,2.5,false,web,1,4
c,right,,true,sql,3,
c,cure,4.5,false,web,,
"""


def read(tmp_path, text):
    (tmp_path / "records.csv").write_text(text, encoding="utf-8")
    return read_records(tmp_path / "records.csv")


def test_a_plain_file_gives_typed_columns_and_repeats_share_a_weight(tmp_path):
    frame = read(tmp_path, CLEAN)
    assert frame["x_size"].to_list() == [1.5, 2.5, None, 4.5]
    assert frame["x_hard"].to_list() == [True, False, True, False]
    assert frame["weight"].to_list() == [1, 1, 0.5, 0.5]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffMy records\n\n" + CLEAN.replace(",", ";").replace(".5", ",5").replace("\n", "\r\n"),
        CLEAN.replace(",,\n", ",NA,NA\n").replace(",,", ",NA,").replace("3,\n", "3,Inf\n"),
        CLEAN.split("\n", 1)[0].upper() + "\n" + CLEAN.split("\n", 1)[1].replace("true", "TRUE"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    assert read(tmp_path, saved).equals(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,interval", "b,left", "line 3: kind is 'left'"),
        ("1,4", "4,1", "line 3: upper_time is below lower_time"),
        ("1,4", "-1,4", "line 3: lower_time is negative"),
        ("1,4", "1,", "line 3: a record of kind interval needs upper_time"),
        ("1,4", "1,four", "line 3: upper_time: 'four' is not a finite number"),
        ("lower_time,upper_time", "from,to", "no lower_<diagnostic>"),
        (CLEAN.split("\n", 1)[1], "", "no records to fit"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_the_command_needs_no_config_and_can_drop_the_penalty(tmp_path, monkeypatch):
    rows = [f"{'cure' if i < 2 + 4 * x else 'right'},{x * 10},1" for x in (0, 1) for i in range(8)]
    (tmp_path / "in.csv").write_text("\n".join(["kind,x_size,lower_time", *rows]))
    monkeypatch.chdir(tmp_path)
    assert main(["fit", "--records", "in.csv", "--out", "model.json", "--penalty", "0"]) == 0
    model = json.loads((tmp_path / "model.json").read_text())
    assert model["gamma"] == pytest.approx({"intercept": 1.098612, "size": -0.2197225}, abs=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "model.json"]
