import json
import tarfile

import pytest
from support import logs
from support.world import simulated_project

from switchpoint.cli import main
from switchpoint.schemas.endpoint import Price
from switchpoint.schemas.errors import UserError
from switchpoint.stages import import_writer
from switchpoint.stages.collect import collect
from switchpoint.stages.import_logs import import_logs
from switchpoint.stages.project import connect
from switchpoint.stages.session import open_session
from switchpoint.storage.trajectories import read_trajectories


def bring(folder, cheap, strong, **options):
    paths = {
        arm: logs.write_lines(folder / f"{arm}.jsonl", rows)
        for arm, rows in (("cheap", cheap), ("strong", strong))
    }
    return import_logs(folder, **paths, **options)


def query(folder, sql):
    return connect(folder).execute(sql).fetchall()


def lake_files(folder):
    return {path: path.stat().st_size for path in (folder / "lake").rglob("*.parquet")}


def test_every_run_is_paired_or_named(tmp_path):
    cheap = [
        logs.chat("a", False),
        logs.chat("b", True),
        logs.chat("outage", False, error="HTTP 503"),
        logs.chat("alone", True),
        {"task_id": "broken", "messages": [3]},
    ]
    result = bring(tmp_path, cheap, [logs.chat(task, True) for task in ("a", "b", "outage")])
    assert query(tmp_path, "SELECT task_id, ab FROM pairs ORDER BY 1") == [("a", "01"), ("b", "11")]
    path = tmp_path / "cheap.jsonl"
    assert [(m.place, m.cause) for m in result.cheap.no_outcome.named] == [
        (f"{path}, line 3", "HTTP 503")
    ]
    assert [m.place for m in result.cheap.unreadable.named] == [f"{path}, line 5"]
    assert [m.place for m in result.unpaired.named] == ["task alone"]
    assert query(tmp_path, "FROM spend") == []


def test_importing_twice_adds_nothing(tmp_path):
    cheap = [logs.chat("a", False), logs.chat("a", True, ["x"]), logs.chat("b", None)]
    first = bring(tmp_path, cheap, [logs.chat("a", True)])
    stored = lake_files(tmp_path)
    again = bring(tmp_path, cheap[::-1], [logs.chat("a", True)])
    assert (first.cheap.added, again.cheap.added, again.cheap.runs) == (3, 0, 3)
    assert lake_files(tmp_path) == stored


def test_later_logs_add_tasks_outcomes_and_regrades(tmp_path):
    strong = [logs.chat(task, True) for task in "abc"]
    bring(tmp_path, [logs.chat("a", None), logs.chat("b", True)], strong[:2])
    later = [logs.chat("a", False), logs.chat("b", False), logs.chat("c", True)]
    result = bring(tmp_path, later, strong)
    assert (result.cheap.added, result.cheap.regraded, result.strong.added) == (2, 1, 1)
    assert query(tmp_path, "SELECT ab FROM pairs ORDER BY task_id") == [("01",), ("01",), ("11",)]
    assert query(tmp_path, "SELECT count(*) FROM steps") == [(12,)]
    assert bring(tmp_path, later, strong).cheap.regraded == 0


def test_an_import_killed_midway_is_finished_without_doubling_a_step(tmp_path, monkeypatch):
    record = import_writer.record

    def dying(run, *rest):
        row = record(run, *rest)
        if run.task_id == "b":
            raise KeyboardInterrupt
        return row

    rows = [logs.chat(task, True) for task in "abc"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(import_writer, "record", dying)
        bring(tmp_path, rows, rows)
    assert bring(tmp_path, rows, rows).pairs == 3
    assert query(tmp_path, "SELECT count(*), count(DISTINCT (key, step)) FROM steps") == [(12, 12)]


def test_trials_pair_by_number_and_otherwise_in_order(tmp_path):
    def trial(task, number, success):
        return logs.chat(task, success, trial=number)

    cheap = [trial("a", 2, True), trial("a", 1, False), trial("b", 0, False)]
    strong = [trial("a", 0, False), trial("a", 1, True), trial("a", 2, False), trial("b", 7, True)]
    result = bring(tmp_path, cheap, strong)
    pairs = query(tmp_path, "SELECT task_id, repeat, ab FROM pairs ORDER BY ALL")
    assert pairs == [("a", 0, "01"), ("a", 1, "10"), ("b", 0, "01")]
    assert result.unpaired.count == 1


def test_models_are_never_pooled(tmp_path):
    mixed = [logs.chat(n, m == "large", model=m) for n in range(3) for m in ("x/small", "large")]
    with pytest.raises(UserError, match=r"x/small \(3\), large \(3\); choose one with --cheap-"):
        bring(tmp_path, mixed, mixed)
    assert not (tmp_path / "lake").exists()
    result = bring(tmp_path, mixed, mixed, cheap_model="small", strong_model="large")
    assert (result.ab["01"], result.cheap.left_out.count) == (3, 3)
    result = bring(tmp_path, [logs.chat(0, True, model="new")], mixed, strong_model="large")
    assert (result.pairs, result.strong.added) == (1, 0)
    assert "replaces the episodes of x/small and large" in result.notes[0]


def test_ids_that_mean_other_tasks_are_noticed(tmp_path):
    other = logs.chat("b", True) | {"task_id": "a"}
    assert "another prompt in Strong's" in bring(tmp_path, [logs.chat("a", True)], [other]).notes[0]


def test_text_in_a_numeric_feature_is_noticed(tmp_path):
    rows = [logs.chat(n, True, features={"size": size}) for n, size in enumerate((2, "n/a"))]
    assert "numeric features size" in bring(tmp_path, rows, rows).notes[0]


def test_prices_come_from_options_or_the_log_or_are_missing(tmp_path):
    def billed(rate):
        row = logs.chat("a", True, "abcd")
        for n, message in enumerate(row["messages"][1::2], 1):
            usage = {"prompt_tokens": 1000 * n, "completion_tokens": 50 * n * n}
            message |= {"usage": usage, "cost": rate * (1000 * n + 4 * 50 * n * n) / 1e6}
        return [row]

    costs = "SELECT round(cost, 6) FROM episodes ORDER BY arm"
    bring(tmp_path, billed(0), billed(10))  # a cost of 0 is a harness that knew no price
    assert query(tmp_path, costs) == [(None,), (None,)]
    assert bring(tmp_path, billed(1), billed(10)).strong.price == Price(input=10, output=40)
    assert query(tmp_path, costs) == [(0.016,), (0.16,)]
    bring(tmp_path, billed(1), billed(10), cheap_price=Price(call=1), strong_price=Price(call=20))
    bring(tmp_path, billed(1), billed(10))
    assert query(tmp_path, costs) == [(4.0,), (80.0,)]


def test_tokens_that_a_log_lacks_are_marked_as_estimates(tmp_path):
    rows, price = [logs.chat("a", True)], Price(input=1, output=1)
    with pytest.raises(UserError, match="--strong-price"):
        bring(tmp_path, rows, rows, cheap_price=price)
    bring(tmp_path, rows, rows, cheap_price=price, strong_price=Price(call=1))
    assert query(tmp_path, "SELECT cost_estimated FROM episodes ORDER BY arm") == [
        (True,),
        (False,),
    ]


AGENT = """
async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    for result in ("same", "same", "Error: no such thing", "fine"):
        messages += [await model.chat(messages), {"role": "user", "content": result}]
    return True
"""


async def test_an_imported_run_leaves_what_its_collection_does(tmp_path):
    actions, results = ["a", "a", "b", "a"], ["same", "same", "Error: no such thing", "fine"]
    row = logs.chat("t", True, actions, max_steps=5)
    for message, result in zip(row["messages"][2::2], results, strict=True):
        message["content"] = result

    def seen():
        con = connect(tmp_path)
        key, signals = con.sql("SELECT key, signals FROM episodes WHERE arm = 'cheap'").fetchall()[
            0
        ]
        steps = read_trajectories(con, [key])[key].steps
        signals = [signal for signal in signals if signal["name"] != "uncertainty"]
        return signals, [(step.action, step.observation) for step in steps]

    with simulated_project(
        tmp_path,
        lambda request: actions[len(request["messages"]) // 2],
        tasks=[{"id": "t", "prompt": "Do task t."}],
        source=AGENT,
        max_steps=5,
    ):
        assert bring(tmp_path, [row], [row]).cheap.price_from == "config"
        imported = seen()
        async with open_session(tmp_path) as session:
            assert (await collect(session)).episodes == 2
    assert query(tmp_path, "SELECT source FROM setup") == [("file",)]
    assert seen() == imported
    assert {"name": "repeat", "values": [0.0, 1.0, 0.0]} in imported[0]


def test_the_command_needs_no_config_and_keeps_text_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd = logs.chat("\x1b[2J\ud800", True, features={"n": float("nan"), "big": 10**30})
    logs.write(tmp_path / "a.json", [odd, logs.chat(1, False)])
    logs.write(tmp_path / "b.json", logs.chat("1", True))
    assert main(["import", "--cheap", "a.json", "--strong", "b.json"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert main(["import", "--cheap", "a.json", "--strong", "b.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ab"]["01"] == 1
    assert main(["import", "--cheap", "a.json", "--strong", "missing"]) == 2
    assert "missing: no such file or folder" in capsys.readouterr().err


@pytest.fixture(scope="module")
def public_logs(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    with tarfile.open(shared_data / "logs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "logs"


@pytest.mark.parametrize(
    ("cheap", "strong", "counts"),
    [
        ("intercode_sql/*gpt-3.5*", "intercode_sql/*gpt-4*", [222, 323, 50, 439]),
        ("mint/*-8B-*", "mint/*-70B-*", [22, 62, 0, 50]),
        ("mint/claude-instant-1", "mint/claude-2/*", [60, 11, 55, 8]),
        ("tau2/*gpt-oss*", "tau2/*sonnet*", [13, 18, 1, 18]),
        ("mini_swe_agent/deepseek-chat", "mini_swe_agent/gemini-3-pro", [4, 4, 5, 28]),
        ("taubench_v1", "taubench_v1", [116, 0, 0, 84]),
        ("agentrx*", "agentrx*", [29, 0, 0, 0]),
        ("inspect/*T08*.eval", "inspect/log_streaming.eval", None),
        ("atif", "atif", [0, 0, 0, 0]),
    ],
)
def test_public_logs_give_their_known_counts(public_logs, tmp_path, cheap, strong, counts):
    (cheap,), (strong,) = public_logs.glob(cheap), public_logs.glob(strong)
    result = import_logs(tmp_path, cheap=cheap, strong=strong)
    assert list(result.ab.values()) == counts if counts else result.pairs == 2
    assert result.cheap.unreadable.count == result.strong.unreadable.count == 0
