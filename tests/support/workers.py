"""Checking that the built-in agents' child processes end."""

import contextlib
import importlib.util
import shutil
import subprocess
import sys
import time

import psutil
import pytest

RUNNER = """
import asyncio
async def busy(work):
    running = asyncio.ensure_future(work)
    await asyncio.sleep(0.2)
    print("busy", flush=True)
    await running
{program}
asyncio.run(main())
"""


def _bubblewrap_works():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(probe, capture_output=True).returncode == 0


needs_sandbox = pytest.mark.skipif(
    not (_bubblewrap_works() and all(map(importlib.util.find_spec, ("pandas", "sklearn")))),
    reason="needs the dabench extra, and a bwrap that may create namespaces",
)


def survivors(processes, patience=20):
    """Those still running after a wait. They are then killed, so that no test leaves any."""
    deadline = time.monotonic() + patience
    while (alive := list(filter(_runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in alive:
        process.kill()
    return alive


def orphans_after_kill(program):
    """Run the program's `main` until it awaits `busy(work)`, then kill it with SIGKILL."""
    command = [sys.executable, "-c", RUNNER.format(program=program)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"busy\n"
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert children
    return survivors(children)


def _runs(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
