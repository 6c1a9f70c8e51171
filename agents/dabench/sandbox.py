"""Running model-written Python: only ever in a sandbox, one for each episode."""

import asyncio
import os
import re
import shutil
import uuid
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from switchpoint.agents.dabench import confinement
from switchpoint.agents.workers import INHERITED, Worker, WorkerDied, WorkerTimeout
from switchpoint.schemas.endpoint import Section
from switchpoint.schemas.errors import EnvironmentFault, UserError

Kind = Literal["bubblewrap", "docker"]
PROGRAMS: dict[Kind, str] = {"bubblewrap": "bwrap", "docker": "docker"}
DOCKER_SETTINGS = ("HOST", "CONTEXT", "CONFIG", "CERT_PATH", "TLS_VERIFY")
START_SECONDS = 120
# What the prompt promises. A missing library would make the model fail through no fault of its own.
PROBE = """import importlib.util, pandas
for name in ("scipy", "sklearn"):
    assert importlib.util.find_spec(name), f"No module named {name!r}"
"""
LOST = "Python was restarted, and its variables and files are lost."
INSTALL = "the dabench agent needs its extra: pip install 'switchpoint[dabench]'"
_MISSING = re.compile(r"No module named '(pandas|scipy|sklearn)'")
ADVICE = (
    "Install bubblewrap 0.8 or later (apt install bubblewrap, dnf install bubblewrap) and "
    "`pip install 'switchpoint[dabench]'`; or, with Docker, build an image that has python3, "
    "pandas and scikit-learn, and name it in agent_options.image."
)


class Options(Section):
    sandbox: Kind | Literal["auto"] = "auto"
    image: str = Field("switchpoint-dabench", pattern=r"^\w")
    seconds: float = Field(60.0, gt=0)  # for one cell
    megabytes: int = Field(4096, ge=256)
    # Cells at once. More than one a core would turn a busy machine into timeouts.
    workers: int = Field(default_factory=lambda: os.cpu_count() or 1, ge=1)


@dataclass(frozen=True)
class Execution:
    output: str
    failed: bool


class Sandbox:
    """An interpreter that starts with the first cell, and again after one that ends it."""

    def __init__(self, kind: Kind, options: Options, tables: Sequence[Path] = ()) -> None:
        self._kind = kind
        self._options = options
        self._tables = tables
        self._worker: Worker | None = None
        self._container = ""

    async def run(self, code: str) -> Execution:
        """What the code did to itself is its result; any other trouble is an EnvironmentFault."""
        worker = self._worker or await self._start()
        try:
            reply = await worker.ask({"code": code}, self._options.seconds)
            return Execution(str(reply.get("output")), bool(reply.get("failed")))
        except WorkerTimeout:
            cause = f"ran for more than {self._options.seconds:g} s"
        except WorkerDied:
            cause = "ended the interpreter"
        await self.aclose()
        return Execution(f"Error: the code {cause}. {LOST}", failed=True)

    async def aclose(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await worker.close()
        if worker and self._kind == "docker":  # a container outlives its client
            quiet = asyncio.subprocess.DEVNULL
            command = ("docker", "rm", "--force", self._container)
            removal = await asyncio.create_subprocess_exec(*command, stdout=quiet, stderr=quiet)
            await removal.wait()

    async def _start(self) -> Worker:
        options = self._options
        if self._kind == "bubblewrap":
            self._worker = await Worker.start(confinement.bubblewrap(self._tables), ["PATH"])
        else:
            self._container = f"switchpoint-{uuid.uuid4().hex}"
            self._worker = await Worker.start(
                confinement.docker(self._tables, self._container, options.image, options.megabytes),
                [*INHERITED, *(f"DOCKER_{name}" for name in DOCKER_SETTINGS)],
            )
        await self._worker.ask({"megabytes": options.megabytes}, START_SECONDS)
        return self._worker


async def working_kind(options: Options) -> Kind:
    """The first allowed kind of sandbox that starts and has the libraries; else nothing runs."""
    problems = {}
    for kind in PROGRAMS if options.sandbox == "auto" else [options.sandbox]:
        problem = await _problem(kind, options)
        if problem is None:
            return kind
        problems[kind] = problem
    causes = "; ".join(f"{kind}: {problem}" for kind, problem in problems.items())
    if missing := _MISSING.search(problems.get("bubblewrap", "")):
        raise UserError(f"{INSTALL} ({missing[0]})")
    raise UserError(f"model-written code needs a sandbox ({causes}). {ADVICE}")


async def _problem(kind: Kind, options: Options) -> str | None:
    if not shutil.which(PROGRAMS[kind]):
        return "not installed"
    patient = options.model_copy(update={"seconds": START_SECONDS})
    async with aclosing(Sandbox(kind, patient)) as sandbox:
        try:
            probe = await sandbox.run(PROBE)
        except EnvironmentFault as fault:
            return str(fault)
    return probe.output if probe.failed else None
