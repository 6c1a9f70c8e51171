"""A lake written row by row, for tests of what is derived from it."""

import json

from switchpoint.schemas.clock import now
from switchpoint.schemas.tables.core import CALLS, EPISODES, OUTCOME_CORRECTIONS, TASKS
from switchpoint.schemas.tables.labels import LABELS, WINDOW_CORRECTIONS
from switchpoint.schemas.task import Task
from switchpoint.stages.project import Project

ENDINGS = {"0": "failure", "1": "success", "-": "no_outcome"}


class WrittenLake:
    """Call `pair` for each pair, then `store`. Episodes' keys are `<task>/<arm>/<repeat>`."""

    def __init__(self, folder, config="", **setup):
        self.path = folder / "switchpoint.toml"
        self.path.write_text(config)
        self.project = Project.open(self.path)
        self.lake = self.project.lake
        versions = {"cheap_version": "c", "strong_version": "s", "teacher_version": "v1"}
        models = {"cheap_model": "small", "strong_model": "large"}
        self.project.update_setup(**versions | models | setup, **self.project.free_settings())
        self.rows = {TASKS: [], EPISODES: [], CALLS: [], LABELS: []}

    def pair(self, name, ab, steps=6, window=None, repeat=0, signals=None, text=None, **more):
        """`signals` gives a value a step. `window` is the teacher's two steps, or its status."""
        scope = more.pop("scope", None)
        task = Task(**{"id": name, "prompt": text or f"Solve {name}", "split": "train"} | more)
        self.rows[TASKS].append(task.row("file"))
        series = {"elapsed": [1.0] * steps} | (signals or {})
        for arm, outcome in zip(("cheap", "strong"), ab, strict=True):
            key = f"{name}/{arm}/{repeat}"
            self.rows[EPISODES].append(
                {"key": key, "task_id": name, "task_digest": task.digest, "arm": arm}
                | {"version": arm[0], "repeat": repeat, "attempt": 0, "ended": 0}
                | {"ending": ENDINGS[outcome], "steps": steps, "replied_steps": steps}
                | {
                    "logprob_scope": scope,
                    "proposal_signals": [{"name": n, "values": v} for n, v in series.items()],
                    "after_action_signals": [
                        {"name": n, "values": v[:-1]} for n, v in series.items()
                    ],
                }
            )
            self.rows[CALLS] += [_call(key, task, arm, step, text) for step in range(1, steps + 1)]
        if window:
            self.label(name, window, repeat=repeat, reason=text)
        return self

    def label(self, name, window, version="v1", repeat=0, reason=None):
        first, last = (None, None) if isinstance(window, str) else window
        self.rows[LABELS].append(
            {"key": f"{name}/{version}/{repeat}", "task_id": name, "teacher_version": version}
            | {"cheap_key": f"{name}/cheap/{repeat}", "strong_key": f"{name}/strong/{repeat}"}
            | {"status": window if first is None else "ok", "first_step": first, "last_step": last}
            | {"model": "teacher", "reason": reason or "It starts to loop."}
        )
        return self

    def store(self):
        for table, rows in self.rows.items():
            self.lake.append(table, rows)
            rows.clear()
        return self

    def correct_window(self, name, action, first=None, last=None):
        row = {"cheap_key": f"{name}/cheap/0", "task_id": name, "action": action}
        self.lake.append(WINDOW_CORRECTIONS, [row | {"first_step": first, "last_step": last}])

    def correct_outcome(self, name, arm, action):
        row = {"key": f"{name}/{arm}/0", "task_id": name, "action": action}
        self.lake.append(OUTCOME_CORRECTIONS, [row])


def _call(key, task, arm, step, text):
    reply = {"role": "assistant", "content": text or f"{arm} acts {step}"}
    shown = task.prompt if step == 1 else text or f"result {step - 1}"
    return (
        {"key": key, "task_id": task.id, "attempt": 0, "call": step - 1, "step": step}
        | {"is_step": True, "role": arm, "called_at": now(), "action": reply["content"]}
        | {"new_messages": json.dumps([{"role": "user", "content": shown}])}
        | {"message_runs": [step - 1, step], "raw": json.dumps({"choices": [{"message": reply}]})}
    )
