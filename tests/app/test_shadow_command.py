import json
import subprocess
import sys

import pytest
from support.collecting import collected
from support.delegation import doors

from switchpoint.cli import main


async def test_a_dry_run_buys_nothing_and_the_flow_then_buys_what_it_said(tmp_path, capsys):
    with doors(tmp_path, train=3) as (config, server):
        await collected(config)
        assert main(["shadow", "--config", str(config), "--dry-run", "--limit=2", "--json"]) == 0
        plan = json.loads(capsys.readouterr().out)
        assert server.calls("decider") == []
        command = [sys.executable, "-m", "switchpoint", "shadow", "--limit=2", "--json"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    result = json.loads(ran.stdout)
    assert (result["episodes"], result["pending"], result["spent"]) == (
        4,
        1,
        pytest.approx(plan["cost"]),
    )
    assert len(server.calls("decider")) == plan["calls"] == 6
    assert main(["thresholds", "--config", str(config)]) == 0
    assert "door (strong): right in 6 of 6" in capsys.readouterr().out


def test_a_config_with_no_decision_model_is_told_what_to_add(tmp_path, capsys):
    (tmp_path / "switchpoint.toml").write_text("")
    for command in ("shadow", "thresholds"):
        assert main([command, "--config", str(tmp_path)]) == 2
        assert "[decider]" in capsys.readouterr().err
