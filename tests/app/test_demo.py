import json
from functools import partial

import pytest

from switchpoint.cli import main
from switchpoint.schemas.errors import UserError
from switchpoint.stages import demo
from switchpoint.stages.project import connect


def test_the_demo_ends_with_a_verdict_and_a_second_one_buys_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "demo_project", partial(demo.demo_project, tasks=30))
    assert main(["demo"]) == 0
    ending = capsys.readouterr().out.split("== evaluate")[1]
    assert (
        ending.index("simulated") < ending.index("Success against cost") < ending.index("Verdict")
    )
    assert main(["demo", "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["simulated"], again["spent"], again["halt"]) == (True, 0, None)
    assert connect(demo.FOLDER).execute("SELECT count(*) FROM pairs").fetchone() == (30,)


def test_edits_are_kept_but_a_real_model_is_never_run_as_a_demo(tmp_path):
    with demo.demo_project(tmp_path, 1) as config:
        config.write_text("# mine\n" + config.read_text())
    with demo.demo_project(tmp_path, 1):
        assert config.read_text().startswith("# mine")
    real = config.read_text().replace("simulated-strong", "large")
    config.write_text(real)
    with pytest.raises(UserError, match=r"strong\] is not simulated"), demo.demo_project(tmp_path):
        pass
    assert config.read_text() == real


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "agent.py").write_text("mine")
    with pytest.raises(UserError, match="is no demo"), demo.demo_project(tmp_path):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
