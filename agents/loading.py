"""Finding the config's agent, and the revision that is part of its episodes' identity."""

import importlib
import inspect
import sys
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from types import ModuleType

from switchpoint.schemas import jsontext
from switchpoint.schemas.command import CommandAgent
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Agent

BUILT_IN = ("sql", "alfworld", "dabench")
_CHANGE_NO_RESULT = ("workers", "sandbox", "image")


def revision(config: Config) -> str:
    """`agent_revision`, else a hash of the agent's source. Its options count either way."""
    spec = _spec(config)
    if config.agent_revision is not None:
        own = config.agent_revision
    elif isinstance(spec, CommandAgent):
        own = _built_in("command").revision(spec, config.root)
    elif spec in BUILT_IN:
        own = f"{spec}-{_built_in(spec).REVISION}"
    else:
        file, function = _locate(config, spec)
        own = jsontext.fingerprint(file.read_bytes().replace(b"\r\n", b"\n"), function.encode())
    options = {k: v for k, v in config.agent_options.items() if k not in _CHANGE_NO_RESULT}
    return f"{own}+{jsontext.digest(options)[:8]}" if options else own


@asynccontextmanager
async def open_agent(config: Config) -> AsyncIterator[Agent]:
    spec = _spec(config)
    if isinstance(spec, CommandAgent):
        hidden = {e.api_key_env for e in config.endpoints.values() if e.api_key_env}
        opening = _built_in("command").agent(
            spec, config.root, hidden=hidden, sides=list(config.side)
        )
    elif spec in BUILT_IN:
        opening = _built_in(spec).agent(config.agent_options, config.root)
    else:
        yield _load(config, spec)
        return
    async with opening as agent:
        yield agent


def _spec(config: Config) -> str | CommandAgent:
    if config.agent is None:
        raise config.error('agent is missing; add a line such as agent = "agent.py:run"')
    return config.agent


def _built_in(name: str) -> ModuleType:
    return importlib.import_module(f"switchpoint.agents.{name}")


def _locate(config: Config, spec: str) -> tuple[Path, str]:
    name, _, function = spec.rpartition(":")
    if not name or not function.isidentifier():
        raise config.error(f'agent: write "file.py:function", or one of {", ".join(BUILT_IN)}')
    file = config.root / name
    if not file.is_file():
        raise config.error(f"agent: there is no file {file}")
    return file, function


def _load(config: Config, spec: str) -> Agent:
    file, function = _locate(config, spec)
    module = ModuleType(f"_switchpoint_agent_{jsontext.digest(str(file))[:8]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:  # its own modules import as they would from a script
        sys.path.insert(0, str(file.parent))
    try:
        # Compiled from source: cached bytecode can miss an edit that the revision has seen.
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)
        ]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise UserError(f"{place}: {type(error).__name__}: {error}") from error
    agent: Agent | None = getattr(module, function, None)
    if not callable(agent):
        raise config.error(f"agent: {file} has no function {function}")
    try:
        inspect.signature(agent).bind(None, None)
    except TypeError:
        raise config.error(f"agent: {function} must take (task, model)") from None
    return agent
