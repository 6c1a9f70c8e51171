"""`check`: find out for a few cents what would go wrong at night."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from pydantic import BaseModel

from switchpoint.agents.loading import open_agent
from switchpoint.endpoints.faults import FIXES
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import CallFault, Halt, UserError
from switchpoint.schemas.task import Split, Task
from switchpoint.stages.cluster import probe_cluster
from switchpoint.stages.probes.agent import AgentProbes
from switchpoint.stages.probes.endpoint import LONG_WORDS, probe_endpoint
from switchpoint.stages.probes.finding import Finding, Probe
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.session import Session
from switchpoint.storage.task_file import read_tasks

STEPS = 3
SAMPLE = 10  # tasks that the do-nothing model tries


class CheckPlan(BaseModel):
    calls: dict[str, int]  # by role, where nothing is refused; the agent's side calls are extra
    long_prompt_words: int


class Checked(BaseModel):
    ok: bool  # no probe failed
    spent: float
    findings: list[Finding]


def plan_check(config: ProjectLike = None, *, limit: int | None = None) -> CheckPlan:
    settings = Project.open(config).config
    steps = _steps(settings, limit)
    calls = {"cheap": 2 + steps, "strong": 3 + steps, "teacher": 2, "decider": 2}
    planned = {role: calls.get(role, 1) if steps else 0 for role in settings.endpoints}
    return CheckPlan(calls=planned, long_prompt_words=LONG_WORDS)


async def check(session: Session, *, limit: int | None = None) -> Checked:
    """Probe each endpoint, then run the agent on each arm for at most `limit` steps."""
    found: list[Finding] = []
    config, steps = session.config, _steps(session.config, limit)
    tasks = _sample(config, found)
    for role in dict.fromkeys(("cheap", "strong", *config.endpoints)):
        with _failing(session, found, Probe(role, "endpoint")):
            session.require(role)
            if steps:
                async for finding in probe_endpoint(session, role):
                    found.append(finding)
    with _failing(session, found, Probe("agent", "loads")):
        async with open_agent(config) as agent:
            if tasks and steps:
                await _probe_agent(AgentProbes(session, agent, steps), tasks, found)
    if config.cluster:
        with _failing(session, found, probe := Probe("cluster", "workers")):
            found.append(probe.ok(await asyncio.to_thread(probe_cluster, config)))
    for finding in found:
        finding.detail = session.journal.redact(finding.detail)
    subjects = list(dict.fromkeys(finding.subject for finding in found))
    found.sort(key=lambda finding: subjects.index(finding.subject))
    return Checked(ok=not _failed(found), spent=session.purse.spent, findings=found)


def _steps(config: Config, limit: int | None) -> int:
    return min(STEPS if limit is None else limit, config.max_steps)


def _failed(found: list[Finding]) -> set[str]:
    return {finding.subject for finding in found if finding.status == "fail"}


async def _probe_agent(probes: AgentProbes, tasks: list[Task], found: list[Finding]) -> None:
    if any(subject.startswith("side:") for subject in _failed(found)):
        return
    trials = {}
    for arm in ("cheap", "strong"):
        if arm not in _failed(found):
            with _failing(probes.session, found, Probe(arm, "agent")):
                trials[arm], findings = await probes.on_arm(tasks[0], arm)
                found += findings
    if not _failed(found) & {"cheap", "strong"}:
        with _failing(probes.session, found, Probe("strong", "Cheap's history")):
            found += [finding async for finding in probes.handoff(tasks[0], trials["cheap"])]
    with _failing(probes.session, found, Probe("agent", "do nothing")):
        found.append(await probes.doing_nothing(tasks))


def _sample(config: Config, found: list[Finding]) -> list[Task]:
    """Read the whole task file, and keep a few tasks from all over it, training tasks first."""
    probe = Probe("tasks", "file")
    if config.tasks is None:
        found.append(probe.fail("the config names no task file", 'add tasks = "tasks.jsonl"'))
        return []
    counts, sample = dict.fromkeys(get_args(Split), 0), list[Task]()
    try:
        for task in read_tasks(config.root / config.tasks):
            counts[task.part] += 1
            sample.append(task)
            if len(sample) > 100 * SAMPLE:
                sample = _first(sample)
    except UserError as error:
        found.append(probe.fail(str(error), "correct the file"))
        return []
    splits = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    if not sample:
        found.append(probe.fail("it holds no task", "add a row with an id and a prompt"))
    elif all(counts.values()):
        found.append(probe.ok(splits))
    else:
        found.append(probe.warn(splits, "fitting needs train tasks, and evaluating dev and test"))
    return _first(sample)


def _first(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: (task.part != "train", task.digest))[:SAMPLE]


@contextmanager
def _failing(session: Session, found: list[Finding], probe: Probe) -> Iterator[None]:
    """Turn what would stop a run into a finding, so that the other probes still get their turn."""
    try:
        yield
    except UserError as error:
        found.append(probe.fail(str(error), "correct what it names"))
    except CallFault as fault:
        fixes = {
            "unreachable": "start the server, or correct base_url",
            "bad_request": "remove what the server names from its params",
            "call_timeout": "raise its timeout",
        }
        found.append(probe.fail(fault.detail, fixes.get(fault.reason, "try again later")))
    except Halt as halt:
        if halt.kind not in ("endpoint", "cap"):
            raise
        fix = next((fix for fix in FIXES.values() if halt.message.endswith(fix)), None)
        fallback = "raise budget.per_day, or wait" if halt.kind == "cap" else "try again later"
        found.append(probe.fail(halt.message.removesuffix(f"; {fix}"), fix or fallback))
        session.go_on()
