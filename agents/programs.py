"""Running a user's program to its end, under a keeper that cleans up after it."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

MAX_OUTPUT_BYTES = 1 << 20

_KEEPER = str(Path(__file__).with_name("keeper.py"))


@dataclass(frozen=True)
class Finished:
    """The exit status, and the last `MAX_OUTPUT_BYTES` of each stream."""

    status: int
    stdout: str
    stderr: str


async def run_program(
    command: Sequence[str], stdin: Path, folder: Path, env: Mapping[str, str], stop: asyncio.Event
) -> Finished:
    """Run until the program exits, `stop` is set or we are cancelled. Nothing of it survives."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        theirs, ours = os.pipe()
        with os.fdopen(ours, "wb") as lifeline:
            with os.fdopen(theirs, "rb"), stdin.open("rb") as source:
                keeper = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-S", _KEEPER, str(theirs), *command),
                    stdin=source,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=folder,
                    env=env,
                    pass_fds=[theirs],
                    start_new_session=True,  # Ctrl-C is ours to handle, and no crash of theirs
                )
            waits = [asyncio.ensure_future(wait()) for wait in (keeper.wait, stop.wait)]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                lifeline.close()
                waits[1].cancel()
                status = await waits[0]
        return Finished(status, _tail(stdout), _tail(stderr))


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
    return file.read().decode("utf-8-sig", errors="replace")
