"""Every command and Python entry point, with what each needs in its folder.

A row is named by its words. Python's have brackets.
"""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from import_log import write_logs

import switchpoint
from switchpoint.agents.dabench import tasks as dabench
from switchpoint.agents.simulated.desk import world as desk
from switchpoint.agents.simulated.project import write_files
from switchpoint.agents.simulated.server import simulated_server

LOG_BYTES = 20e6
TICKETS = 200
QUESTIONS = 257
_RESCUED = "SELECT min(task_id) FROM windows WHERE status = 'ok'"


class Work(NamedTuple):
    name: str
    command: list[str]
    until: str = ""
    """What a server prints when it is ready."""


def command(name: str, arguments: str = "", *, note: str = "", until: str = "") -> Work:
    words = shlex.split(f"{name} {arguments}")
    return Work(name + note, [sys.executable, "-m", "switchpoint", *words], until)


def call(name: str, arguments: str = "", then: str = "") -> Work:
    program = f"from switchpoint import Correction, {name.split('.')[0]}; {name}({arguments}){then}"
    return Work(f"{name}()", [sys.executable, "-c", program])


def on_a_lake(folder: Path) -> list[Work]:
    """In the order of a project's life. Only the first `evaluate` has anything to buy."""
    with switchpoint.connect(folder) as con:
        [(task,)] = con.execute(_RESCUED).fetchall()
    return [
        command("collect", note=", task file unread"),
        command("collect"),
        command("collect --dry-run"),
        command("label"),
        command("records"),
        command("fit"),
        command("audit"),
        command("evaluate --dry-run"),
        command("evaluate"),
        command("report"),
        command("run"),
        command("status"),
        command("sql", "'SELECT ab, count(*) FROM pairs GROUP BY ab'"),
        command("show", task),
        command("check --dry-run"),
        command("schedule --dry-run"),
        call("connect", then=".sql('FROM spend').fetchall()"),
        call("show", repr(task)),
        *map(call, ["status", "collect", "label", "records", "fit", "audit", "evaluate", "report"]),
        *map(call, ["run", "rebuild", "list_snapshots"]),
        call("compare_snapshots", "None, 'current'"),
        call("export_records", "None, 'records.parquet'"),
        call("fit_file", "'records.parquet'"),
        command("window set", f"{task} 1 1 --why timing"),  # last, as it makes the records stale
        call("correct", f"Correction(task_id={task!r}, action='undo')"),
    ]


def beside_a_policy(task: str) -> list[Work]:
    """These need an evaluated project, of any size. Costs a call: router.py and serve.py."""
    episode = f".run_sync(__import__('agent').run, {task!r})"
    return [
        command("check"),
        call("Project.open"),
        call("Router.load", "'lake/policy.json'", episode),
        command("serve", "--port 0", note=", until it listens", until="Serving"),
        command("schedule", "--port 0", note=", until it is deployed", until="Scheduled"),
    ]


@contextmanager
def with_no_lake(folder: Path) -> Iterator[list[Work]]:
    """The work that makes its own project, or reads only files."""
    write_logs(folder, LOG_BYTES, steps=20, characters=2000)
    _write_questions(folder / "dabench")
    (folder / "by-call").mkdir()
    logs, config = "cheap='cheap.jsonl', strong='strong.jsonl'", "desk/switchpoint.toml"
    with simulated_server(desk.Desk()) as server:
        tickets, settings = desk.make_tickets(train=TICKETS), desk.desk_settings(server.url)
        write_files(folder / "desk", settings, tickets, desk.desk_agent_source())
        yield [
            command("--help"),
            command("init", "started"),
            command("demo"),
            command("tasks", "dabench dabench", note=f", {QUESTIONS} questions"),
            command("import", "--cheap cheap.jsonl --strong strong.jsonl", note=", a 20 MB log"),
            call("import_logs", f"'by-call', {logs}"),
            command("collect", f"--config {config}", note=f", {TICKETS} new pairs"),
            command("shadow", f"--config {config}", note=", their choices"),
            call("shadow", repr(config)),
            command("thresholds", f"--config {config}"),
            call("thresholds", repr(config)),
            command("sql --out", f"decisions.parquet 'FROM decisions' --config {config}"),
            call("fit_decisions", "'decisions.parquet', saving=0.008, error_cost=1, arm='strong'"),
        ]


def _write_questions(folder: Path) -> None:
    """A download folder in DABench's layout, with made-up questions."""
    (folder / dabench.TABLES).mkdir(parents=True)
    (folder / dabench.TABLES / "table.csv").write_text("x\n1\n")
    files = {
        dabench.QUESTIONS: {"question": "Mean?", "format": "@mean[x]", "file_name": "table.csv"},
        dabench.LABELS: {"common_answers": [["mean", "1"]]},
    }
    for name, row in files.items():
        lines = (json.dumps(row | {"id": number}) + "\n" for number in range(QUESTIONS))
        (folder / name).write_text("".join(lines))
