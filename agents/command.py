"""Any program as the agent. It runs once an attempt, with OPENAI_BASE_URL set to the gateway."""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from switchpoint.agents.programs import run_program
from switchpoint.endpoints.transport import SHORTEST_SECRET
from switchpoint.rollouts.gateway.collecting import Gateway, Line, open_gateway
from switchpoint.rollouts.handle import Model
from switchpoint.schemas import jsontext
from switchpoint.schemas.command import PLACEHOLDER, CommandAgent
from switchpoint.schemas.errors import EnvironmentFault, UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.task import Outcome, Task

_OUTCOME = '{"success": true}'
_SCRIPTS = re.compile(r".*\.(py|[cm]?[jt]s|sh|bash|rb|pl|php|lua|r|jl|go|jar|ya?ml)", re.IGNORECASE)


class ProgramFailed(Exception):
    """The program crashed or gave no outcome. It counts as an exception of a Python agent does."""


@asynccontextmanager
async def agent(
    spec: CommandAgent, root: Path, hidden: Collection[str] = (), sides: Collection[str] = ()
) -> AsyncIterator[Callable[[Task, Model], Awaitable[Outcome]]]:
    """`hidden` names the variables that hold endpoint keys, and `sides` the side endpoints."""
    env = _without_keys(hidden) | spec.env
    _check_programs(spec, root, env)
    async with open_gateway() as gateway:
        yield _Runner(spec, root, env, sides, gateway).run


def revision(spec: CommandAgent, root: Path) -> str:
    """A hash of the table, and of the project's scripts and programs that it names."""
    words = [word for command in (spec.command, spec.grade or []) for word in command]
    files = [root / word.rpartition("=")[2].replace("{root}", str(root)) for word in words]
    named = [jsontext.fingerprint(file.read_bytes()) for file in files if _is_code(file, root)]
    return jsontext.digest(spec.model_dump(exclude_defaults=True), named)


@dataclass(frozen=True)
class _Runner:
    spec: CommandAgent
    root: Path
    env: dict[str, str]
    sides: Collection[str]
    gateway: Gateway

    async def run(self, task: Task, model: Model) -> Outcome:
        given = task.model_dump(include={"id", "prompt", "features", "data"})
        with (
            tempfile.TemporaryDirectory(prefix="switchpoint-", ignore_cleanup_errors=True) as name,
            self.gateway.connect(model, Path(name).name) as line,
        ):
            folder = Path(name)
            (folder / "workspace").mkdir()
            output = await self._execute(self.spec.command, given, folder, line)
            if not line.steps and (line.rejection or self.spec.grade):
                cause = line.rejection or "it must send its requests to OPENAI_BASE_URL"
                raise ProgramFailed(f"the program made no model call: {cause}")
            if self.spec.grade is None:
                return _outcome(output, "the program")
            line.takes_steps = False
            try:
                graded = given | {"output": output}
                verdict = await self._execute(self.spec.grade, graded, folder, line)
                return _outcome(verdict, "the grader")
            except ProgramFailed as error:  # never the model's failure, whatever on_agent_error is
                raise EnvironmentFault(f"grading failed: {error}") from None

    async def _execute(self, command: list[str], given: Json, folder: Path, line: Line) -> str:
        task_file, workspace = folder / "task.json", folder / "workspace"
        task_file.write_bytes(jsontext.dumps(given) + b"\n")
        places = {"task_file": task_file, "workspace": workspace, "root": self.root}
        values = given | places | {"base_url": line.base_url}
        words = [PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in command]
        env = self.env | self._addresses(line)
        env |= {f"SWITCHPOINT_{name.upper()}": str(path) for name, path in places.items()}
        start = workspace if self.spec.in_workspace else self.root
        try:
            finished = await run_program(words, task_file, start, env, line.ended)
        except (OSError, ValueError) as error:  # such as a prompt too long for an argument
            raise EnvironmentFault(f"cannot start {command[0]}: {error}") from None
        if line.ending:
            raise line.ending
        if finished.status:
            complaint = " ".join((finished.stderr.strip() or finished.stdout).split())[-400:]
            message = f"{command[0]} exited with status {finished.status}: {complaint}"
            # A signal, such as the kernel's when memory runs out, says nothing about the replies.
            raise (EnvironmentFault if finished.status > 125 else ProgramFailed)(message)
        return finished.stdout

    def _addresses(self, line: Line) -> dict[str, str]:
        direct = filter(None, [self.env.get("no_proxy") or self.env.get("NO_PROXY"), "127.0.0.1"])
        return {
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], line.base_url),
            **dict.fromkeys(["NO_PROXY", "no_proxy"], ",".join(direct)),
            **{_side_variable(name): line.side_url(name) for name in self.sides},
            "OPENAI_API_KEY": "switchpoint",  # clients insist on one; the gateway ignores it
        }


def _side_variable(name: str) -> str:
    return f"SWITCHPOINT_SIDE_{re.sub('[^A-Z0-9]', '_', name.upper())}_URL"


def _without_keys(hidden: Collection[str]) -> dict[str, str]:
    """Our environment, less the endpoints' keys and copies of them under other names."""
    keys = [os.environ.get(name, "").strip() for name in hidden]
    secrets = [key for key in keys if len(key) >= SHORTEST_SECRET]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in hidden and not any(secret in value for secret in secrets)
    }


def _check_programs(spec: CommandAgent, root: Path, env: dict[str, str]) -> None:
    for key, command in (("command", spec.command), ("grade", spec.grade)):
        if command is None:
            continue
        program = command[0].replace("{root}", str(root))
        if "/" in program and spec.in_workspace and not Path(program).is_absolute():
            raise UserError(f"agent.{key}: with in_workspace, write {{root}}/{program}")
        if not shutil.which(root / program if "/" in program else program, path=env.get("PATH")):
            raise UserError(f"agent.{key}: {program} is not found, or is not executable")


def _is_code(file: Path, root: Path) -> bool:
    """Other files that a command names may be its output, and interpreters are not the agent."""
    try:
        inside = file.is_file() and file.resolve().is_relative_to(root.resolve())
    except OSError:  # an argument too long to be a name
        return False
    return inside and bool(_SCRIPTS.fullmatch(file.name) or os.access(file, os.X_OK))


def _outcome(output: str, who: str) -> Outcome:
    """The outcome on the last line of the output, or in all of it if it is one JSON value."""
    last = output.strip().rpartition("\n")[2]
    for text in (output, last):
        with suppress(ValueError, RecursionError):
            value = jsontext.loads(text)
            fields = value if isinstance(value, dict) else {"success": value}
            if isinstance(success := fields.pop("success", None), bool):
                score, details = fields.pop("score", None), fields.pop("details", None) or {}
                details = details if isinstance(details, dict) else {"details": details}
                return Outcome(success, score=score, details=fields | details)
    raise ProgramFailed(
        f"{who} must end its output with a line like {_OUTCOME}, not {last[:200]!r}"
    )
