"""The `dabench` agent, its answer rule and its task file."""

import json
import tarfile

import pytest
from support.built_in import play, scripts
from support.workers import needs_sandbox

from switchpoint.agents.dabench.answers import grade
from switchpoint.agents.dabench.protocol import Progress
from switchpoint.cli import main
from switchpoint.storage.task_file import read_tasks

QUESTION = {
    "id": 0,
    "question": "What is the mean height?",
    "constraints": "Round to one decimal.",
    "format": "@mean_height[value]",
    "file_name": "trees.csv",
}


@pytest.fixture
def download(tmp_path):
    folder = tmp_path / "InfiAgent" / "examples" / "DA-Agent" / "data"
    (folder / "da-dev-tables").mkdir(parents=True)
    (folder / "da-dev-tables" / "trees.csv").write_text("height\n2\n5\n")
    (folder / "da-dev-questions.jsonl").write_text(json.dumps(QUESTION))
    labels = {"id": 0, "common_answers": [["mean_height", "3.50"]]}
    (folder / "da-dev-labels.jsonl").write_text(json.dumps(labels))
    return folder


def write_tasks(folder, out, *options):
    return main(["tasks", "dabench", str(folder), "--out", str(out), *options])


def cell(code):
    return f"Thought: next.\n```python\n{code}\n```"


@pytest.mark.parametrize(
    ("answer", "success", "score"),
    [
        ("@a[1.5] @b[Yes]", True, 1),
        ("@b[Yes], @a[1.5000001], @c[0]", True, 1),
        ("@a[9] @a[1.50] @b[Yes]", True, 1),
        ("@a[1.50] @a[9] @b[Yes]", False, 0.5),
        ("@a[1.50001] @b[Yes]", False, 0.5),
        ("@a[1.5] @b[yes]", False, 0.5),
        ("", False, 0),
    ],
)
def test_answer_rule(answer, success, score):
    outcome = grade(answer, {"a": "1.50", "b": "Yes"})
    assert (outcome.success, outcome.score) == (success, score)


def test_all_questions_load_and_their_labels_score(shared_data, tmp_path):
    with tarfile.open(shared_data / "dabench.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert write_tasks(tmp_path / "dabench", tmp_path / "tasks.jsonl") == 0
    tasks = {task.id: task for task in read_tasks(tmp_path / "tasks.jsonl")}
    right = wrong = 0
    for line in (tmp_path / "dabench" / "da-dev-labels.jsonl").read_text().splitlines():
        row = json.loads(line)
        labels = tasks[f"dabench-{row['id']}"].data["labels"]
        answer = " ".join(f"@{name}[{value}]" for name, value in row["common_answers"])
        right += grade(answer, labels).success
        wrong += not grade(answer.replace("[", "[x"), labels).success
    assert (len(tasks), right, wrong) == (257, 257, 257)


def test_a_task_file_is_never_replaced_silently(download, tmp_path, capsys):
    out = tmp_path / "tasks.jsonl"
    assert write_tasks(tmp_path / "InfiAgent", out) == write_tasks(download, out) == 0
    (task,) = read_tasks(out)
    assert (task.group, task.features) == ("trees.csv", {"answers": 1, "precision": True})
    out.write_text("mine")
    assert write_tasks(download, out) == 2 and out.read_text() == "mine"
    assert "--force" in capsys.readouterr().err
    assert write_tasks(download, out, "--force", "--json") == 0
    assert json.loads(capsys.readouterr().out)["tasks"] == 1


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("da-dev-questions.jsonl", "no da-dev-questions.jsonl"),
        ("da-dev-labels.jsonl", "da-dev-labels.jsonl"),
        ("da-dev-tables/trees.csv", "line 1: its table"),
    ],
)
def test_an_incomplete_download_is_named(download, tmp_path, capsys, lost, message):
    (download / lost).unlink()
    assert write_tasks(download, tmp_path / "tasks.jsonl") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "raised"),
    [
        (cell("pd.read_csv('trees.csv')"), set()),
        (cell("pd.read_csv('data.csv')"), {"mismatch"}),
        (cell("1") + "\nObservation: 1\nFinal Answer: @mean_height[1]", {"protocol"}),
        ("Final Answer: @mean_height[1]", {"protocol"}),
        ("Final Answer: @height[1]", {"protocol", "mismatch"}),
        ("Final Answer: 3.5", {"invalid"}),
        ("```python\nprint(", {"invalid"}),
    ],
)
def test_first_proposals_are_diagnosed(text, raised):
    signals = Progress("@mean_height[value]", "trees.csv").of_proposal({"content": text})
    assert {name for name, value in signals.items() if value} == raised


@needs_sandbox
async def test_a_pair_runs_with_all_eight_diagnostics(download, tmp_path):
    write_tasks(download, tmp_path / "rows.jsonl")
    broken = cell("open('trees.csv').nope")
    cheap = [broken, broken, "Hm.", cell("7"), "Final Answer: @height[7]"]
    mean = "import pandas as pd\nprint(pd.read_csv('trees.csv').height.mean())"
    episodes, requests = await play(
        tmp_path / "project",
        scripts(cheap, [cell(mean), "Final Answer: @mean_height[3.5]"]),
        tasks=[json.loads((tmp_path / "rows.jsonl").read_text())],
        agent="dabench",
        agent_options={"sandbox": "bubblewrap"},
        checkpoint="proposal",
        max_steps=8,
    )
    assert episodes["dabench-0", "strong"]["success"] is True
    assert episodes["dabench-0", "cheap"]["success"] is False
    assert "Observation: 3.5" in str(requests) and "3.50" not in str(requests)
    expected = {
        "repeat": [0, 1, 0, 0, 0],
        "invalid": [0, 0, 1, 0, 0],
        "mismatch": [0, 0, 0, 0, 1],
        "protocol": [0, 0, 0, 0, 0],
        "pressure": [0, 0, 0, 0, 0.25],
        # These three tell of a result, so they count one checkpoint after its proposal.
        "tool_error": [0, 1, 1, 1, 0],
        "unchanged": [0, 0, 1, 0, 0],
        "no_progress": [0, 0, 1, 1, 0],
    }
    signals = episodes["dabench-0", "cheap"]["signals"]
    assert {name: signals[name] for name in expected} == expected
