"""`agent = { command = [...] }`: a program in any language, run once an episode."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from switchpoint.schemas.endpoint import Section

# ${id} is a shell's own variable.
PLACEHOLDER = re.compile(r"(?<!\$)\{(prompt|id|task_file|workspace|root|base_url)\}")

_TASK_TEXT = re.compile(r"(?<!\$)\{(prompt|id)\}")
_TASK_TEXT_ALONE = re.compile(r"(--[\w-]+=)?\{(prompt|id)\}")


def _task_text_stays_text(command: list[str]) -> list[str]:
    """Inside a longer argument, such as a shell's script, a task's text could run as code."""
    if _TASK_TEXT.search(command[0]):
        raise ValueError("a task's text cannot name the program")
    for argument in command:
        if (found := _TASK_TEXT.search(argument)) and not _TASK_TEXT_ALONE.fullmatch(argument):
            raise ValueError(
                f"{found[0]} must be a whole argument, or the value in --option={found[0]}"
            )
    return command


Command = Annotated[list[str], Field(min_length=1), AfterValidator(_task_text_stays_text)]


class CommandAgent(Section):
    command: Command  # the program and its arguments; no shell reads them
    grade: Command | None = None  # runs afterwards, and prints the outcome in its place
    env: dict[str, str] = Field(default_factory=dict)  # more variables, for both
    in_workspace: bool = False  # start both in the attempt's empty folder, not in the config's
