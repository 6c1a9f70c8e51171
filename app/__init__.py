"""Learn when an LLM agent should hand a task from a cheap model to a strong one.

The public names are imported at first use, so `import switchpoint` itself costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from switchpoint.rollouts.handle import Model as Model
    from switchpoint.rollouts.handle import PlainModel as PlainModel
    from switchpoint.schemas.errors import CallFault as CallFault
    from switchpoint.schemas.errors import EnvironmentFault as EnvironmentFault
    from switchpoint.schemas.errors import Halt as Halt
    from switchpoint.schemas.errors import UserError as UserError
    from switchpoint.schemas.task import Outcome as Outcome
    from switchpoint.schemas.task import Task as Task
    from switchpoint.stages.project import Project as Project
    from switchpoint.stages.project import connect as connect

_HOMES = {
    "flows.api": ("collect", "label", "evaluate", "run"),
    "rollouts.handle": ("Model", "PlainModel"),
    "rollouts.router": ("Router",),
    "schemas.errors": ("CallFault", "EnvironmentFault", "Halt", "UserError"),
    "schemas.task": ("Outcome", "Task"),
    "stages.fit": ("fit",),
    "stages.project": ("Project", "connect"),
    "stages.records": ("records",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'switchpoint' has no attribute {name!r}")
    return getattr(importlib.import_module(f"switchpoint.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
