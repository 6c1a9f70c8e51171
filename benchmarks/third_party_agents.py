"""Two third-party agents, unmodified: collected and forked through the gateway, then served.

    python benchmarks/third_party_agents.py --mini VENV/bin/mini --sdk-python VENV/bin/python

The agents are real and the models are scripted: Cheap solves the easy task, and on the hard one
repeats itself until Strong takes over. Telemetry, tracing and downloads are switched off.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from switchpoint.agents.simulated import project
from switchpoint.agents.simulated.replies import Json, Reply
from switchpoint.agents.simulated.server import Server, simulated_server
from switchpoint.agents.simulated.world import CHEAP
from switchpoint.rollouts.job import Job
from switchpoint.schemas.config import load_config
from switchpoint.schemas.messages import calls_of
from switchpoint.schemas.policy import Policy, Score, Scored
from switchpoint.schemas.task import Task
from switchpoint.stages.collect import collect
from switchpoint.stages.project import connect
from switchpoint.stages.serve import Options, serving
from switchpoint.stages.session import open_session
from switchpoint.storage.database import fetch
from switchpoint.terminal import table

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
TASKS = [
    {"id": kind, "prompt": f"Save 42 in answer.txt. ({kind} task)"} for kind in ("easy", "hard")
]
GRADE = ["sh", "-c", "grep -qsx 42 answer.txt && echo true || echo false"]
SDK_AGENT = '''
import asyncio, pathlib, sys
from agents import Agent, Runner, function_tool, set_default_openai_api

@function_tool
def look() -> str:
    """List the files."""
    return str(sorted(path.name for path in pathlib.Path().iterdir()))

@function_tool
def save(text: str) -> str:
    """Write answer.txt."""
    return f"{pathlib.Path('answer.txt').write_text(text)} characters written"

async def main():
    agent = Agent(name="Clerk", instructions="Do as asked.", model="any", tools=[look, save])
    async for _ in Runner.run_streamed(agent, sys.argv[1], max_turns=20).stream_events():
        pass

set_default_openai_api("chat_completions")
asyncio.run(main())
'''


@dataclass
class Subject:
    name: str
    command: list[str]
    idle: Reply
    solve: Reply
    finish: Reply

    def respond(self, request: Json) -> Reply:
        if request["model"] == CHEAP and "(hard task)" in str(request["messages"]):
            return self.idle
        arguments = [text for message in request["messages"] for _, text in calls_of(message)]
        return self.finish if any("42" in text for text in arguments) else self.solve


def subjects(mini: Path, python: Path) -> list[Subject]:
    def bash(command: str) -> Reply:
        return Reply("Next:", calls=[("bash", {"command": command})])

    return [
        Subject(
            "mini-swe-agent",
            [str(mini), "--yolo", "--exit-immediately", "--model=openai/any", "--task={prompt}"],
            bash("ls"),
            bash("echo 42 > answer.txt"),
            bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
        ),
        Subject(
            "OpenAI Agents SDK, streamed",
            [str(python), "{root}/agent.py", "{prompt}"],
            Reply(calls=[("look", {})]),
            Reply(calls=[("save", {"text": "42"}), ("look", {})]),
            Reply("Saved."),
        ),
    ]


def answerers(server: Server) -> str:
    """Who was paid since the last look: C for Cheap, S for Strong."""
    letters = "".join("C" if call.model == CHEAP else "S" for call in server.ledger)
    server.ledger.clear()
    return letters


async def collected(config: Path, server: Server) -> list[tuple[str, str, bool]]:
    async with open_session(config) as session:
        result = await collect(session)
        counts = ", ".join(f"{n} of AB={ab}" for ab, n in result.ab.items() if n)
        paired = result.ab["01"] == result.ab["11"] == 1
        rows = [("collect", f"{counts} {result.no_outcome or ''}".strip(), paired)]
        server.ledger.clear()
        await session.play([Job(Task(**TASKS[1]), "fork", kept=3, style="raw")])
    (fork,) = fetch(connect(config), "FROM episodes WHERE arm = 'fork'")
    paid = answerers(server)
    return [*rows, ("fork after step 3", paid, bool(fork["success"]) and paid == "SS")]


async def served(
    subject: Subject, config: Path, server: Server, env: dict[str, str]
) -> list[tuple[str, str, bool]]:
    rule = Scored(scores=[Score(first=1, total={"repeat": 1})], threshold=2)
    policy = config.with_name("policy.json")
    policy.write_bytes(Policy(name="two repeats", family="by hand", rule=rule).dumps())
    values = {"root": config.parent, "prompt": TASKS[1]["prompt"]}
    rows = []
    async with serving(load_config(config), Options(policy, port=0)) as gateway:
        for how, base in (("no id", "/v1"), ("id in the URL", "/episodes/one/v1")):
            url = gateway.base_url.replace("/v1", base)
            workspace = Path(tempfile.mkdtemp(dir=config.parent))
            program = await asyncio.create_subprocess_exec(
                *(word.format(**values) for word in subject.command),
                cwd=workspace,
                env=os.environ | env | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
            )
            solved = await program.wait() == 0 and (workspace / "answer.txt").exists()
            paid = answerers(server)
            rows.append((f"serve, {how}", paid, solved and paid == "CCCSS"))
    return rows


async def trial(subject: Subject, folder: Path) -> list[tuple[str, str, bool]]:
    env = OFFLINE | {"MSWEA_GLOBAL_CONFIG_DIR": str(folder / "mini")}
    agent = {"command": subject.command, "grade": GRADE, "env": env, "in_workspace": True}
    with simulated_server(subject.respond) as server:
        settings = project.settings(server.url) | {"agent": agent, "max_steps": 6}
        config = project.write_files(folder, settings | {"max_episodes": 2}, TASKS, SDK_AGENT)
        return await collected(config, server) + await served(subject, config, server, env)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mini", type=Path, required=True, help="mini-swe-agent's `mini`")
    parser.add_argument("--sdk-python", type=Path, required=True, help="with openai-agents")
    args = parser.parse_args()
    rows = []
    for subject in subjects(args.mini.absolute(), args.sdk_python.absolute()):
        with tempfile.TemporaryDirectory() as folder:
            rows += [(subject.name, *row) for row in asyncio.run(trial(subject, Path(folder)))]
    table(["agent", "stage", "pairs, or who was paid", "as expected"], rows)
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
