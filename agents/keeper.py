"""Run a program so that nothing it starts outlives it, or us: keeper.py LIFELINE COMMAND...

LIFELINE is a pipe whose other end our parent holds. The system closes that end however the
parent dies, `kill -9` included. This file runs as a script and needs only the standard library.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

CANNOT_START = 127

_PR_SET_CHILD_SUBREAPER = 36


def main(lifeline: int, command: list[str]) -> int:
    if sys.platform == "linux":  # orphans come to us, also those that left the process group
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        program = subprocess.Popen(command, process_group=0)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    signal.signal(signal.SIGTERM, lambda *_: _kill(-program.pid))
    threading.Thread(target=_watch, args=(lifeline, program.pid), daemon=True).start()
    status = program.wait()
    _kill(-program.pid)
    _end_orphans()
    return status if status >= 0 else 128 - status


def _watch(lifeline: int, program: int) -> None:
    os.read(lifeline, 1)
    _kill(-program)
    _kill(program)  # it may have left its group


def _end_orphans() -> None:
    """Killing an orphan hands us its children, so go on until there are none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    _kill(child)
                os.wait()


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # the process has just gone
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _kill(target: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(target, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
