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


def measure(command: list[object], folder: Path) -> Measured:
    """A small process stands between: a child's peak memory starts at its parent's size."""
    done = subprocess.run(
        [sys.executable, __file__, *map(str, command)],
        cwd=folder,
        env=os.environ | OFFLINE,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
    return Measured(*map(float, done.stdout.split()))


if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    sys.exit(status)
