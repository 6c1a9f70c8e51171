"""A synthetic project and lake of any size, for timing the stages. Nothing in it is a result.

    python benchmarks/lakes.py FOLDER --pairs 20000 --steps 25

`collect` and `label` find nothing to do there. Cheap's episodes replay, so with `respond` behind
a simulated server at `url`, forks and live runs work too.
"""

import argparse
import hashlib
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from switchpoint.agents.simulated import project as simulated
from switchpoint.rollouts.job import Job
from switchpoint.schemas.clock import now
from switchpoint.schemas.setup import TASK_FILE, Setup
from switchpoint.schemas.tables import Table
from switchpoint.schemas.tables.core import CALLS, EPISODES, TASKS
from switchpoint.schemas.tables.labels import LABELS
from switchpoint.schemas.task import Task
from switchpoint.schemas.teacher import PROMPT_VERSION
from switchpoint.stages.project import Project
from switchpoint.stages.versions import wanted_setup

STEPS_A_FILE = 100_000

AGENT = """\
import hashlib


async def run(task, model):
    messages = [{"role": "user", "content": task.prompt}]
    while True:
        action = (await model.chat(messages))["content"]
        if action.startswith("answer"):
            return action == "answer right"
        lead = "Error: nothing at " if action.startswith("guess") else "The drawer holds "
        seen = lead + hashlib.sha256(action.encode()).hexdigest()
        messages += [{"role": "assistant", "content": action}, {"role": "user", "content": seen}]
"""

# Cheap fails by getting stuck at some step; from there it repeats itself, guesses and is unsure.
_STEPS = """
CREATE OR REPLACE MACRO draw(a, b) AS hash(a || '/' || b) / 18446744073709551616.0;
CREATE OR REPLACE MACRO turn(who, said) AS '{"role":"' || who || '","content":"' || said || '"}';

CREATE OR REPLACE TABLE played AS
SELECT *,
    draw(key, 'wins') < if(arm = 'cheap', 0.8 - 0.6 * difficulty, 0.97 - 0.3 * difficulty) AS won,
    if(won OR arm = 'strong', steps, 1 + floor(draw(key, 'stuck') * (steps - 1)))::INT AS stuck
FROM planned;

CREATE OR REPLACE TABLE moves AS
WITH drawn AS (
    SELECT *, step > stuck AS lost,
        step IN (1, steps) OR draw(key, step || 'new') > if(lost, 0.4, 0.03) AS fresh,
        -ln(draw(key, step || 'nll')) * if(lost, 0.6, 0.2) AS nll
    FROM (SELECT *, unnest(generate_series(1, steps)) AS step FROM played)
), acted AS (
    SELECT *, arg_max(CASE
        WHEN step = steps THEN if(won, 'answer right', 'answer wrong')
        WHEN draw(key, step || 'guess') < if(lost, 0.4, 0.05) THEN 'guess ' || md5(key || step)
        ELSE 'open ' || md5(key || step)
    END, step) FILTER (fresh) OVER (PARTITION BY key ORDER BY step) AS action
    FROM drawn
), seen AS (
    SELECT *, action LIKE 'guess%' AS erred,
        if(erred, 'Error: nothing at ', 'The drawer holds ') || sha256(action) AS result
    FROM acted
)
SELECT *,
    coalesce(lag(turn('assistant', action) || ',' || turn('user', result)) OVER steps_of,
        turn('user', prompt)) AS added,
    coalesce(lag(erred) OVER steps_of, false) AS erred_before,
    coalesce(lag(NOT fresh) OVER steps_of, false) AS repeated_before
FROM seen WINDOW steps_of AS (PARTITION BY key ORDER BY step)
ORDER BY task_id, key, step;
"""

_CALLS = """
SELECT
    key, task_id, 0 AS attempt, step - 1 AS "call", step, true AS is_step, arm AS role, model,
    'synthetic' AS run_id, $at AS called_at, 0.2 AS seconds,
    request_hash,
    '[' || added || ']' AS new_messages, [0, 2 * step - 1] AS message_runs,
    if(step = 1, '{}', NULL) AS params,
    '{"id":"' || md5(added) || '","object":"chat.completion","model":"' || model
        || '","choices":[{"index":0,"finish_reason":"stop","message":' || turn('assistant', action)
        || if(arm = 'strong', '', ',"logprobs":{"content":[{"token":"' || action
            || '","logprob":' || -nll || '}]}')
        || '}],"usage":{"prompt_tokens":' || 50 * step || ',"completion_tokens":12}}' AS raw,
    action, 'stop' AS finish_reason, false AS cut_short, model AS served_model,
    50 * step AS input_tokens, 12 AS output_tokens, if(arm = 'cheap', nll, NULL) AS nll,
    if(arm = 'cheap', 'action', NULL) AS logprob_scope
FROM moves POSITIONAL JOIN hashes
"""

_EPISODES = """
WITH series AS (
    SELECT key, list({
        'repeat': (NOT fresh)::DOUBLE, 'uncertainty': 1 - exp(-nll), 'erred': erred::DOUBLE,
        'erred_before': erred_before::DOUBLE, 'repeated_before': repeated_before::DOUBLE,
        'pressure': greatest(2 * step / $max_steps - 1, 0)
    } ORDER BY step) AS u
    FROM moves WHERE arm = 'cheap' GROUP BY key
)
SELECT
    key, task_id, task_digest, arm, version, 0 AS repeat, 0 AS attempt, 0 AS ended,
    'synthetic' AS run_id, if(won, 'success', 'failure') AS ending, steps, steps AS replied_steps,
    0 AS primer, 0.2 * steps AS seconds, if(arm = 'cheap', 'action', NULL) AS logprob_scope,
    if(arm = 'cheap', {after_action}, NULL) AS after_action_signals,
    if(arm = 'cheap', {proposal}, NULL) AS proposal_signals,
    if(arm = 'cheap', used, NULL) AS cheap_usage, if(arm = 'strong', used, NULL) AS strong_usage
FROM (
    SELECT *, {
        'calls': steps, 'input': 25 * steps * (steps + 1), 'output': 12 * steps,
        'cached': 0, 'cache_write': 0, 'estimated': 0
    } AS used FROM played
) LEFT JOIN series USING (key)
"""

_LABELS = """
SELECT
    md5(c.key)[:24] AS key, task_id, c.key AS cheap_key, s.key AS strong_key,
    $teacher AS teacher_version, $prompt AS prompt_version, $model AS model, 'ok' AS status,
    c.stuck AS first_step, least(c.stuck + 3, c.steps - 1) AS last_step,
    'It begins to repeat itself.' AS reason, false AS repaired, false AS shortened
FROM played c JOIN played s USING (task_id)
WHERE c.arm = 'cheap' AND s.arm = 'strong' AND s.won AND NOT c.won AND c.split = 'train'
"""


def make_lake(
    folder: Path, pairs: int, steps: int = 25, url: str = "http://127.0.0.1:9/v1", **settings: Any
) -> Path:
    """Write a project whose lake has `pairs` * 2 * `steps` steps, and return its config's path."""
    tasks = [_task(number, steps) for number in range(pairs)]
    config = simulated.settings(url) | {"max_steps": 2 * steps, "budget": {"per_day": 1e9}}
    rows = (task.model_dump(include={"id", "prompt", "features"}) for task in tasks)
    project = Project.open(simulated.write_files(folder, config | settings, rows, AGENT))
    if project.lake.exists():
        raise SystemExit(f"{project.lake} already holds a lake")
    assert project.config.teacher
    wanted = wanted_setup(project.config, Setup()).model_dump()
    setup = project.update_setup(**wanted | {"teacher_version": project.config.teacher.version})
    project.store_prices()
    size = max(STEPS_A_FILE // (2 * steps), 1)
    files = (tasks[start : start + size] for start in range(0, pairs, size))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda some: _write(project, setup, some, steps), files))
    project.lake.publish_views()
    return project.config.path


def respond(request: dict[str, Any]) -> str:
    """Models for forks and live runs: they search for as long as the prompt says, then answer."""
    messages = request["messages"]
    chance = random.Random(f"{request['model']}{len(messages)}{messages[0]['content']}")
    drawers = re.search(r"(\d+) drawers", messages[0]["content"])
    if drawers and len(messages) // 2 + 1 < int(drawers[1]):
        return f"open {chance.getrandbits(128):032x}"
    right = chance.random() < (0.82 if "strong" in request["model"] else 0.5)
    return "answer right" if right else "answer wrong"


def prompt_of(number: int, steps: int) -> str:
    return f"Find item {number} in one of about {steps} drawers."


def _task(number: int, steps: int) -> Task:
    chance = random.Random(number)
    features = {"difficulty": round(chance.random(), 3), "room": chance.choice("abcde")}
    return Task(id=f"item-{number:07}", prompt=prompt_of(number, steps), features=features)


def _write(project: Project, setup: Setup, tasks: list[Task], steps: int) -> None:
    def append(table: Table, query: str, **parameters: Any) -> None:
        columns = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in table.columns.items())
        whole = f"(SELECT {columns} WHERE false) UNION ALL BY NAME ({query})"
        project.lake.append(table, con.sql(whole, params=parameters).to_arrow_table(), views=False)

    con = duckdb.connect(config={"threads": 1})
    con.register("planned", pa.Table.from_pylist(_planned(setup, tasks, steps)))
    con.execute(_STEPS)
    con.register("hashes", _request_hashes(con))
    project.lake.append(TASKS, [task.row(TASK_FILE) for task in tasks], views=False)
    append(CALLS, _CALLS, at=now() - timedelta(days=2))
    episodes = _EPISODES.replace("{after_action}", _signals("u[:-2]", "erred", "repeat"))
    episodes = episodes.replace("{proposal}", _signals("u", "erred_before", "repeated_before"))
    append(EPISODES, episodes, max_steps=setup.max_steps)
    model = project.config.endpoint("teacher").model
    append(LABELS, _LABELS, teacher=setup.teacher_version, prompt=PROMPT_VERSION, model=model)


def _request_hashes(con: duckdb.DuckDBPyConnection) -> pa.Table:
    """A row for each move. SQL would hash the whole history again at every step."""
    hashes = []
    for step, added in con.execute("SELECT step, added FROM moves").fetchall():
        if step == 1:
            history = hashlib.sha256(f"[{added}".encode())
        else:
            history.update(f",{added}".encode())
        request = history.copy()
        request.update(b"]{}")
        hashes.append(request.hexdigest()[:24])
    return pa.table({"request_hash": hashes})


def _planned(setup: Setup, tasks: list[Task], steps: int) -> list[dict[str, Any]]:
    """One row an episode. What Cheap takes over the mean length, Strong takes under it."""
    rows = []
    for task in tasks:
        extra = int(task.digest, 16) % (steps // 2 * 2 + 1) - steps // 2
        shared = {"task_id": task.id, "task_digest": task.digest, "prompt": task.prompt}
        rows += [
            shared
            | {"key": job.key(setup), "arm": job.arm, "version": setup.version_of(job.arm)}
            | {"model": model, "steps": length, "split": task.part}
            | {"difficulty": task.features["difficulty"]}
            for job, model, length in (
                (Job(task, "cheap"), setup.cheap_model, steps + extra),
                (Job(task, "strong"), setup.strong_model, steps - extra),
            )
        ]
    return rows


def _signals(rows: str, tool_error: str, unchanged: str) -> str:
    values = {
        **{"repeat": "x.repeat", "cycle": "0.0", "uncertainty": "x.uncertainty", "invalid": "0.0"},
        **{"tool_error": f"x.{tool_error}", "unchanged": f"x.{unchanged}"},
        **{"pressure": "x.pressure", "elapsed": "1.0"},
    }
    series = (
        f"{{'name': '{name}', 'values': list_transform({rows}, lambda x: {value}::DOUBLE)}}"
        for name, value in values.items()
    )
    return f"[{', '.join(series)}]"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=25, help="the mean of an episode; at least 4")
    args = parser.parse_args()
    print(make_lake(args.folder, args.pairs, args.steps))
