"""Time, CPU and peak memory of one process with its children."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

OFFLINE = {  # the peers' telemetry and downloads
    "DO_NOT_TRACK": "1",
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "false",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu: float
    peak_mb: float  # of the largest process


class Failed(SystemExit):
    """The measured process did not end well."""


def measure(command: list[object], folder: Path, until: str = "") -> Measured:
    """A small process stands between: a child's peak memory starts at its parent's size.

    A server is timed `until` it prints a line with this text, and then told to stop.
    """
    done = subprocess.run(
        [sys.executable, __file__, until, *map(str, command)],
        cwd=folder,
        env=os.environ | OFFLINE,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Failed(f"{command} failed:\n{done.stderr[-3000:]}")
    return Measured(*map(float, done.stdout.split()))


def _seconds(command: list[str], until: str) -> float:
    began = time.perf_counter()
    if not until:
        if status := subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit(f"exit status {status}")
        return time.perf_counter() - began
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        ready = any(until in line for line in server.stdout)
        seconds = time.perf_counter() - began
        server.terminate()
        server.communicate()
    return seconds if ready else sys.exit(f"it never printed {until!r}")


if __name__ == "__main__":
    seconds = _seconds(sys.argv[2:], until=sys.argv[1])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
