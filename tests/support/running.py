"""Commands as real processes, and a Prefect server for them to report to."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from switchpoint.agents.simulated.world import World

PATIENCE = 180  # seconds; it only keeps a broken test from hanging


def environment(**extra):
    """Without any Prefect setting of whoever runs the tests."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "DO_NOT_TRACK"))}
    return own | {"PREFECT_PROFILES_PATH": os.devnull, "NO_COLOR": "1"} | extra


@contextmanager
def started(config, *words, before=(), **env):
    """A running command. Whatever is left of it at the end is killed."""
    process = psutil.Popen(
        [*before, sys.executable, "-m", "switchpoint", *words],
        cwd=config.parent,
        env=environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.wait()


def finished(config, *words, **options):
    """(exit status, stdout, stderr) of a command."""
    with started(config, *words, **options) as process:
        out, err = process.communicate(timeout=PATIENCE)
        return process.returncode, out, err


def eventually(condition, what="the condition"):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


class Gate:
    """The simulated world, answering `free` calls and holding the rest until it is opened."""

    def __init__(self, free):
        self.free, self.held, self._open = free, 0, threading.Event()

    async def __call__(self, request):
        self.free -= 1
        if self.free < 0 and not self._open.is_set():
            self.held += 1
            while not self._open.is_set():
                await asyncio.sleep(0.02)
        return World()(request)

    def open(self):
        self._open.set()


def repeated_requests(server):
    """How many requests that the server answered came a second time."""
    answered = [repr(call.request) for call in server.ledger if call.status == 200]
    return len(answered) - len(set(answered))
