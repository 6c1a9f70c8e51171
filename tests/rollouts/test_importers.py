import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import logs

from switchpoint.rollouts.importers import files
from switchpoint.rollouts.importers.read import Found, Unreadable, read_logs
from switchpoint.rollouts.importers.run import Reading
from switchpoint.schemas.errors import UserError


def runs_in(path, **reading):
    items = list(read_logs(path, Reading(**reading)))
    assert [item for item in items if isinstance(item, Unreadable)] == []
    return [item.run for item in items]


def outcomes(path, **reading):
    return [run.verdict.success for run in runs_in(path, **reading)]


ROWS = [logs.chat("a", True), logs.chat("b", False)]
LINES = "\n".join(map(json.dumps, ROWS))
BY_ID = {row["task_id"]: {"messages": row["messages"], "success": row["success"]} for row in ROWS}
LAYOUTS = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "runs": ROWS}),
    "by_id.json": json.dumps(BY_ID),
    "CASE.JSONL": LINES.replace("task_id", "Task ID").replace("success", "Success"),
    "sharegpt.jsonl": LINES.replace('"role"', '"from"').replace('"assistant"', '"gpt"'),
    "packed.jsonl.gz": LINES,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_of_a_log_gives_the_same_runs(tmp_path, name):
    data = LAYOUTS[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    found = [(r.task_id, r.verdict.success, r.messages) for r in runs_in(tmp_path / name)]
    assert found == [(row["task_id"], row["success"], row["messages"]) for row in ROWS]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"success": "False"}, False),
        ({"success": "PASS"}, True),
        ({"reward": 0.9999999}, True),
        ({"reward": 0.5}, False),
        ({"reward": float("nan")}, None),
        ({"success": "pending"}, None),
        ({}, None),
        ({"reward": 0.0, "info": {"error": "Connection reset"}}, None),
        ({"success": False, "status": "error"}, None),
        ({"success": False, "error": "maximum context length is 8192 tokens"}, False),
        ({"success": True, "error": ""}, True),
    ],
)
def test_only_the_models_own_result_is_an_outcome(tmp_path, fields, expected):
    path = logs.write_lines(tmp_path / "log.jsonl", [logs.chat("a", None) | fields])
    assert outcomes(path) == [expected]


def test_a_run_in_which_the_model_never_replied_has_no_outcome(tmp_path):
    assert outcomes(logs.write(tmp_path / "log.json", logs.chat("a", False, actions=()))) == [None]


def test_a_mapping_reads_another_shape(tmp_path):
    turns = [{"who": "human", "said": {"text": "Go."}}, {"who": "bot", "said": {"text": "Gone."}}]
    path = logs.write(tmp_path / "log.json", [{"case": 7.0, "log": {"turns": turns}, "got": [80]}])
    fields = {"id": "case", "messages": "log.turns", "success": "got.-1"}
    (run,) = runs_in(path, fields=fields | {"role": "who", "content": "said.text"}, pass_mark=75)
    assert (run.task_id, run.prompt, run.verdict.success) == ("7", "Go.", True)
    assert run.messages[1] == {"role": "assistant", "content": "Gone."}
    (textless,) = read_logs(path, Reading(fields | {"role": "who"}))
    assert "--field content=PATH" in textless.cause
    with pytest.raises(UserError, match="--field sucess: expected one of"):
        runs_in(path, fields={"sucess": "x"})


def test_anthropic_blocks_become_tool_calls_and_results(tmp_path):
    use = {"type": "tool_use", "id": "t1", "name": "ls", "input": {"path": "."}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "List."}, {"type": "image"}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "a"}]},
    ]
    (run,) = runs_in(logs.write(tmp_path / "log.json", messages))
    assert run.prompt == "List.\n[image]"
    assert run.messages[1]["tool_calls"][0]["function"]["arguments"] == '{"path": "."}'
    assert (run.messages[1]["content"], run.messages[1]["reasoning_content"]) == (None, "Hm.")
    assert run.messages[2:] == [{"role": "tool", "content": "a", "tool_call_id": "t1"}]


def test_a_bad_row_is_named_and_costs_no_other(tmp_path):
    good = json.dumps(ROWS[0]).encode()
    odd_role = good.replace(b"assistant", b"narrator")
    bad = [b'{"messages": [', b"[" * 100_000, b'{"a": "\xe9"}', odd_role, b'{"note": 1}']
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"\n".join([good, *bad, good]))
    first, *unreadable, last = read_logs(path, Reading())
    assert first.run == last.run
    assert [item.place for item in unreadable] == [f"{path}, line {n}" for n in range(2, 7)]
    causes = ["not JSON", "nested too deeply", "not UTF-8", "'narrator'", "--field messages="]
    assert all(cause in item.cause for cause, item in zip(causes, unreadable, strict=True))


def test_a_cut_archive_keeps_what_came_before_and_an_oversized_file_is_refused(
    tmp_path, monkeypatch
):
    lines = "\n".join(json.dumps(logs.chat(n, True)) for n in range(2000)).encode()
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(lines)[:-500])
    *found, last = read_logs(tmp_path / "cut.jsonl.gz", Reading())
    assert len(found) > 1000
    assert isinstance(last, Unreadable)
    monkeypatch.setattr(files, "MAX_DOCUMENT", 100)
    (refused,) = read_logs(logs.write(tmp_path / "big.json", ROWS), Reading())
    assert "write one run a line" in refused.cause


def test_intercode_keeps_its_oracle_out(tmp_path):
    def read(rewards):
        record = logs.intercode(0, rewards, [False, True, True])
        return runs_in(logs.write(tmp_path / "ic_sql_multiturn_small_10_turns.json", {"0": record}))

    (run,) = read([0.0, 0.25, 1.0])
    assert [run] == read([0.0, 0.75, 1.0])
    assert (run.model, run.features, run.max_steps, run.verdict.success) == ("small", {}, 10, True)
    assert [call.signals for call in run.calls] == [{"tool_error": 1.0}, {}, {}]


def test_mint_is_named_after_its_models_folder(tmp_path):
    state = {"history": ROWS[0]["messages"], "success": True, "error": None}
    task = {"task_name": "alfworld", "task_id": 3, "prompt": "Tidy.", "reference": "the answer"}
    path = tmp_path / "small" / "F=None" / "max5" / "results.jsonl"
    (run,) = runs_in(logs.write_lines(path, [{"state": state, "task": task}]))
    assert (run.model, run.task_id, run.prompt) == ("small", "alfworld/3", "Tidy.")


def test_tau2_counts_only_the_agents_calls_and_faults(tmp_path):
    endings = ["user_stop", "max_steps", "infrastructure_error", "user_error"]
    path = logs.write(tmp_path / "r.json", logs.tau2(("user_stop", 1), *((e, 0) for e in endings)))
    assert outcomes(path) == [True, False, False, None, None]
    run = runs_in(path)[0]
    assert (run.task_id, run.prompt) == ("airline/0", "Cancel.")
    assert [(c.cost, c.signals) for c in run.calls] == [(0.5, {"tool_error": 1.0}), (0.25, {})]
    assert "only the user" not in repr(run)
    assert "planted-secret" not in repr(run)


def test_mini_swe_takes_outcomes_from_reports(tmp_path):
    for instance in "abcd":
        logs.mini_swe(tmp_path, instance)
    logs.mini_swe(tmp_path, "e", status="RateLimitError")
    logs.mini_swe(tmp_path, "f", status="LimitsExceeded")
    logs.write(tmp_path / "logs" / "a" / "report.json", {"a": {"resolved": True}})
    report = {"resolved_ids": ["b"], "unresolved_ids": ["c"], "empty_patch_ids": ["e"]}
    logs.write(tmp_path / "run.json", report | {"error_ids": ["d"]})
    assert outcomes(tmp_path) == [True, True, False, None, None, False]
    run = runs_in(tmp_path)[0]
    assert run.prompt == "Fix it."
    assert [call.signals for call in run.calls] == [{"tool_error": 1.0}, {"invalid": 1.0}, {}]


def test_a_report_never_speaks_for_another_models_run(tmp_path):
    logs.mini_swe(tmp_path / "graded", "a")
    logs.mini_swe(tmp_path / "ungraded", "a")
    logs.write(tmp_path / "graded" / "run.json", {"resolved_ids": ["a"]})
    assert outcomes(tmp_path) == [True, None]


def test_a_harbor_trial_is_one_run_with_its_continuation_and_reward(tmp_path):
    logs.harbor_trial(tmp_path / "1", "ls", 1.0)
    logs.harbor_trial(tmp_path / "2", "cp", 0.0, "AgentTimeoutError")
    logs.harbor_trial(tmp_path / "3", "mv", 0.0, "ApiRateLimitError")
    assert outcomes(tmp_path) == [True, False, None]
    run = runs_in(tmp_path)[0]
    requests = [[m["content"] for m in run.messages[c.start : c.reply]] for c in run.calls]
    assert requests == [["List the files."], ["Summary.", "Questions?", "Answers."]]
    assert run.task_id == "ls"
    (tmp_path / "1" / "agent" / "trajectory.cont-1.json").unlink()
    assert "continuation" in next(read_logs(tmp_path, Reading())).cause


@pytest.mark.parametrize("header", ["header.json", "_journal/start.json"])
def test_inspect_archives_are_read_finished_or_not(tmp_path, header):
    samples = [
        logs.inspect_sample(1, {"match": "C"}),
        logs.inspect_sample(2, {"match": "P"}),
        logs.inspect_sample(3, {"match": "I"}, error={"message": "HTTP 503"}),
        logs.inspect_sample(4, {"match": "I"}, limit={"type": "operator"}),
        logs.inspect_sample(5, {}),
    ]
    path = logs.inspect_archive(tmp_path / "log.eval", samples, header)
    assert outcomes(path) == [True, False, None, None, None]
    run = runs_in(path)[0]
    assert (run.task_id, run.trial, run.messages[1]["content"]) == ("sums/1", 0, "4")
    assert [(c.usage.input, c.usage.output) for c in run.calls] == [(25, 3)]


def test_several_scorers_need_a_choice(tmp_path):
    sample = logs.inspect_sample(1, {"match": "I", "judge": "C"})
    path = logs.inspect_archive(tmp_path / "log.eval", [sample])
    assert "--scorer" in next(read_logs(path, Reading())).cause
    assert outcomes(path, scorer="judge") == [True]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=st.data())
def test_no_misshapen_field_stops_the_reading(tmp_path_factory, data):
    inspect = {"eval": {"task": "t", "model": "m"}, "samples": [logs.inspect_sample(1, {"s": "C"})]}
    clean = [ROWS[0], logs.tau2(("user_stop", 1)), {"0": logs.intercode(0, [1], [True])}, inspect]
    holder = document = json.loads(json.dumps(data.draw(st.sampled_from(clean))))
    *parents, last = data.draw(st.sampled_from(list(places(document))[1:]))
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(st.sampled_from([None, -1, 1e400, "x", [], [None], {}, {"a": [1]}]))
    path = logs.write_lines(tmp_path_factory.getbasetemp() / "bent.jsonl", [document, ROWS[1]])
    after = list(read_logs(path, Reading()))[-1]
    assert isinstance(after, Found)
    assert after.run.task_id == "b"
