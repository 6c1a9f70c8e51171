import json
import re

from switchpoint.agents.simulated.replies import Reply
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.cli import main
from switchpoint.schemas.config import load_config
from switchpoint.stages.collect import collect
from switchpoint.stages.session import open_session


def multiplies(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return f"It is {last['content']}."
    strong = "strong" in request["model"]
    return Reply(calls=[("calculate", {"a": 48, "operation": "*", "b": 137} if strong else "{")])


async def test_the_starter_has_a_cap_and_runs_once_it_has_endpoints(tmp_path, capsys, monkeypatch):
    config = tmp_path / "new" / "switchpoint.toml"
    assert main(["init", str(config.parent)]) == 0
    assert "fresh environment" in capsys.readouterr().out
    assert load_config(config).budget.per_day > 0
    monkeypatch.setenv("STRONG_API_KEY", "key")
    with simulated_server(multiplies) as server:
        config.write_text(re.sub(r'http[^"]+', server.url, config.read_text()))
        async with open_session(config) as session:
            result = await collect(session)
    assert result.ab == {"00": 5, "01": 1, "10": 0, "11": 0}


def test_it_never_overwrites(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text("mine")
    assert main(["init", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["kept"] == ["agent.py"]
    (tmp_path / "switchpoint.toml").write_text("edited")
    (tmp_path / "tasks.jsonl").unlink()
    assert main(["init"]) == 0
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"agent.py": "mine", "switchpoint.toml": "edited"}


def test_a_file_in_the_folders_place_is_named(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main(["init", str(tmp_path / "taken")]) == 2
    assert "taken: cannot write" in capsys.readouterr().err
