import asyncio
import sys
import threading
from collections import Counter

import pytest
from support.collecting import THREE_TURNS, collected, query
from support.labelling import (
    asked_about,
    edit,
    labelled,
    taught,
    teacher_requests,
    window,
    with_teacher,
    written,
)

from switchpoint.agents.simulated.replies import Raw, Reply, completion
from switchpoint.labeling.corrections import Correction
from switchpoint.stages.corrections import correct
from switchpoint.stages.label import plan_label
from switchpoint.stages.project import Project
from switchpoint.stages.records import build

pytestmark = pytest.mark.usefixtures("quick_retries")

THREE = [f"01-train-{i}" for i in range(3)]
NO_SCHEMA = Raw(400, {"error": {"message": "This response_format type is unavailable now"}})
OVERFLOW = Raw(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})
LABEL_IN_A_PROCESS = """
import asyncio, sys
from switchpoint.stages.label import label
from switchpoint.stages.session import open_session

async def main():
    async with open_session(sys.argv[1]) as session:
        await label(session)
asyncio.run(main())
"""


def is_repair(request):
    return len(request["messages"]) > 2


async def test_exactly_the_training_01_pairs_are_asked_and_only_once(tmp_path):
    names = [f"{ab}-{split}-0" for ab in ("00", "01", "10", "11") for split in ("train", "dev")]
    names += ["01-test-0", "01-train-1", "01-train-2", "01-train-short"]
    source = THREE_TURNS.replace("range(3)", 'range(1 if "short" in task.id else 3)')
    with taught(tmp_path, names=names, source=source) as (config, server):
        await collected(config)
        plan = plan_label(config)
        assert (plan.pairs, plan.cost, teacher_requests(server)) == (3, pytest.approx(0.06), [])
        first = await labelled(config, limit=1)
        assert (first.labelled, first.pending, first.no_checkpoint) == (1, 2, 1)
        assert (await labelled(config)).windows == {"ok": 3}
        assert (await labelled(config)).labelled == 0
    assert sorted(map(asked_about, teacher_requests(server))) == THREE
    stored = "SELECT DISTINCT prompt_version, reply, reason, cost, source FROM window_audit"
    assert query(config, stored) == [(1, window(1, 2), "It loops.", 0.02, "teacher")]


@pytest.mark.parametrize(
    ("mode", "allowed", "checkpoints"),
    [
        ("after_action", "1 and 2", {"00": None, "11": (1, 1), "23": (2, 2), "33": None}),
        ("proposal", "0 and 2", {"00": (1, 1), "11": (2, 2), "23": (3, 3), "33": None}),
    ],
)
async def test_teacher_steps_become_checkpoints_and_records(tmp_path, mode, allowed, checkpoints):
    def teach(request):
        return window(*map(int, asked_about(request)[-2:]))

    names = [f"01-train-{steps}" for steps in checkpoints]
    with taught(tmp_path, teach, names, checkpoint=mode) as (config, server):
        await collected(config)
        await labelled(config)
    assert f"between {allowed}" in teacher_requests(server)[0]["messages"][1]["content"]
    rows = query(config, "SELECT task_id, status, a, b FROM windows ORDER BY 1")
    records = build(Project.open(config)).records.select("lower_elapsed", "upper_elapsed").rows()
    for (name, status, a, b), bounds in zip(rows, records, strict=True):
        if expected := checkpoints[name[-2:]]:
            assert (status, (a, b), bounds) == ("ok", expected, (a - 1, b))
        else:
            assert (status, a, b, bounds) == ("invalid", None, None, (0, 2 + (mode == "proposal")))


async def test_one_repair_then_invalid_and_abstention_needs_none(tmp_path):
    def teach(request):
        return {
            "0": window(1, 1) if is_repair(request) else window(2, 1),
            "1": "Sorry, no JSON.",
            "2": window(None, None, "Unsure."),
            "3": Reply("", finish_reason="content_filter"),
        }[asked_about(request)[-1]]

    with written(tmp_path, teach, 4) as (config, server):
        await labelled(config)
    assert plan_label(config).pairs == 0
    assert query(config, "SELECT status, repaired, cost FROM window_audit ORDER BY task_id") == [
        ("ok", True, 0.04),
        ("invalid", True, 0.04),
        ("abstained", False, 0.02),
        ("refused", False, 0.02),
    ]
    repairs = [r["messages"][-1]["content"] for r in teacher_requests(server) if is_repair(r)]
    assert any("start 2 is after end 1" in text for text in repairs)


async def test_a_refused_format_falls_back_visibly_and_is_remembered(tmp_path, caplog):
    def teach(request):
        return NO_SCHEMA if "json_schema" in request["response_format"] else window(1, 2)

    with written(tmp_path, teach, 3) as (config, server):
        await labelled(config, limit=2)
        assert (await labelled(config)).windows == {"ok": 3}
    assert len(teacher_requests(server, 400)) == 1
    assert caplog.text.count("refused response_format json_schema") == 1
    assert query(config, "SELECT DISTINCT response_format FROM labels") == [("json_object",)]


@pytest.mark.parametrize("fault", [Raw(503, "down"), Raw(401, "no"), NO_SCHEMA, OVERFLOW], ids=str)
async def test_a_teacher_that_never_answers_leaves_no_label(tmp_path, fault):
    with written(tmp_path, lambda request: fault, 6, teacher="retries = 1") as (config, server):
        result = await labelled(config)
        assert (result.halt_kind, result.pending, result.windows) == ("endpoint", 6, {})
        assert len({*map(asked_about, teacher_requests(server, fault.status))}) <= 3
        server.respond = with_teacher(lambda request: window(1, 2))
        assert (await labelled(config)).windows == {"ok": 6}
    assert query(config, "SELECT DISTINCT response_format FROM labels") == [("json_schema",)]


async def test_an_outage_during_the_repair_is_no_label_and_the_first_reply_is_kept(tmp_path):
    def teach(request):
        return Raw(500, "oops") if is_repair(request) else "nonsense"

    with written(tmp_path, teach, teacher="retries = 0") as (config, server):
        assert (await labelled(config)).faults == {"server": 1}
        assert query(config, "FROM windows") == []
        server.respond = with_teacher(lambda request: window(1, 2))
        assert (await labelled(config)).windows == {"ok": 1}
    assert [is_repair(request) for request in teacher_requests(server)] == [False, True]


async def test_an_overflow_shortens_the_prompt(tmp_path, caplog):
    def teach(request):
        return OVERFLOW if len(request["messages"][1]["content"]) > 3000 else window(1, 2)

    with written(tmp_path, teach, text="x" * 3000) as (config, _):
        await labelled(config)
    assert query(config, "SELECT status, shortened FROM labels") == [("ok", True)]
    assert "context_tokens" in caplog.text


async def test_a_silently_cut_prompt_gives_no_label(tmp_path):
    def teach(request):
        body = completion(Reply(window(1, 2)), request)
        body["usage"]["prompt_tokens"] = min(body["usage"]["prompt_tokens"], 4096)
        return Raw(200, body)

    with written(tmp_path, teach, 2, text="x" * 9000) as (config, server):
        result = await labelled(config)
        assert (result.windows, len(server.ledger)) == ({}, 1)
        assert "teacher.context_tokens = 4096" in result.halt
        edit(config, "[teacher]", "[teacher]\ncontext_tokens = 4096")
        assert (await labelled(config)).windows == {"ok": 2}


async def test_a_kill_costs_no_reply_twice(tmp_path):
    hanging, repairs = threading.Event(), Counter()

    def teach(request):
        if not is_repair(request):
            return "nonsense"
        repairs[asked_about(request)] += 1
        if repairs.total() == 2:
            hanging.set()
            return Raw(500, delay=1)
        return window(1, 2)

    with written(tmp_path, teach, 3, teacher="concurrency = 1") as (config, server):
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-c", LABEL_IN_A_PROCESS, config
        )
        assert await asyncio.to_thread(hanging.wait, 120)
        child.kill()
        await child.wait()
        assert (await labelled(config)).windows == {"ok": 3}
    paid = Counter((asked_about(r), is_repair(r)) for r in teacher_requests(server))
    assert paid == {(name, repair): 1 for name in THREE for repair in (False, True)}


async def test_only_a_new_prompt_asks_again_and_corrections_outlast_it(tmp_path):
    with written(tmp_path, pairs=3, teacher="retries = 0") as (config, server):
        old = (await labelled(config)).teacher_version
        correct(Correction(task_id=THREE[0], action="set", a=2, b=2), config)
        edit(config, "[teacher]", 'checkpoint = "proposal"\n[teacher]')
        edit(config, "[teacher]", "[teacher]\ncontext_tokens = 2000")
        assert (await labelled(config)).labelled == 0
        spans = "SELECT a, b FROM windows ORDER BY task_id"
        assert query(config, spans) == [(3, 3), (2, 3), (2, 3)]

        edit(config, "[teacher]", '[teacher]\ninstructions = "Prefer early windows."')
        assert plan_label(config).stale == 2
        server.respond = lambda request: Raw(503)
        assert (await labelled(config)).halt
        assert query(config, spans) == [(3, 3), (2, 3), (2, 3)]

        server.respond, before = with_teacher(lambda request: window(0, 0)), len(server.ledger)
        await labelled(config)
    assert [c.model for c in server.ledger[before:]] == ["teacher"] * 2
    assert "Prefer early windows." in server.ledger[-1].request["messages"][0]["content"]
    assert query(config, spans) == [(3, 3), (1, 1), (1, 1)]
    assert query(config, f"SELECT a FROM windows_by('{old}') ORDER BY task_id") == [
        (3,),
        (2,),
        (2,),
    ]


async def test_the_cap_stops_labeling_as_planned(tmp_path):
    with written(tmp_path, pairs=3, cap=0.05) as (config, _):
        result = await labelled(config)
    assert (result.halt_kind, result.labelled, result.pending) == ("cap", 2, 1)
