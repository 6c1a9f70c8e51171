"""What the router costs in production: its import, and its decision at each step.

python benchmarks/router.py
"""

import statistics
import subprocess
import sys
import time

from switchpoint.endpoints.response import synthetic_reply
from switchpoint.policy.diagnostics import BUILT_IN, Evidence
from switchpoint.policy.rules import PolicyRoute
from switchpoint.schemas.model import Column
from switchpoint.schemas.policy import Candidate, Score, Scored, Tacit
from switchpoint.schemas.task import Task

COLUMNS = tuple(Column(name=f"f{n}", feature=f"f{n}", kind="number") for n in range(12))
SLOPES = {column.name: 0.1 for column in COLUMNS}
WEIGHTS = dict.fromkeys(BUILT_IN, 1 / len(BUILT_IN))
LINEAR = {"intercept": 0.0} | SLOPES
BANDS = [
    Score(first=t, last=t if t < 10 else None, task=SLOPES, total=WEIGHTS, recent=WEIGHTS)
    for t in range(11)
]
RULES = {  # neither ever fires, so every step is decided
    "TACIT": Tacit(w=WEIGHTS, gamma=LINEAR, beta=LINEAR, s=1.0, alpha=1.0),
    "stopping rule": Scored(scores=tuple(BANDS), threshold=1e12),
}


def import_seconds(before: str, statement: str) -> float:
    """CPU time in a fresh interpreter, which other load disturbs less than the clock."""
    now = "time.process_time()"
    script = f"import time; {before}; began = {now}; {statement}; print({now} - began)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def step_microseconds(rule: Tacit | Scored, steps: int) -> list[float]:
    """Reading the step's diagnostics from its messages, and deciding."""
    route = PolicyRoute(Candidate(name="", family="", rule=rule, columns=COLUMNS))
    decide, evidence = route.start(Task(id="t", prompt="")), Evidence(steps)
    messages, times = [{"role": "user", "content": "Find the parcel."}], []
    evidence.saw_request(messages)
    for step in range(1, steps + 1):
        message = {"role": "assistant", "content": f"{'I think. ' * 20}\nAction: ask {step}"}
        reply = synthetic_reply(message, "cheap")
        messages += [message, {"role": "user", "content": f"{step} {'No news here. ' * 30}"}]
        began = time.perf_counter()
        evidence.saw_reply(reply)
        evidence.saw_request(messages)
        decide(step, evidence.at("after_action", step))
        times.append((time.perf_counter() - began) * 1e6)
    return times


def main() -> None:
    router = "from switchpoint import Router"
    imports = {
        "openai alone": ("pass", "import openai"),
        "the router alone": ("pass", router),
        "the router, after openai": ("import openai", router),
    }
    rounds = [[import_seconds(*pair) for pair in imports.values()] for _ in range(5)]
    for name, seconds in zip(imports, zip(*rounds, strict=True), strict=True):
        print(f"import {name}: {statistics.median(seconds):.3f} s")
    for name, rule in RULES.items():
        times = step_microseconds(rule, 10_000)
        early, late = statistics.median(times[:100]), statistics.median(times[-100:])
        print(f"{name}: {early:.0f} µs a step at the start, {late:.0f} µs at step 10,000")


if __name__ == "__main__":
    main()
