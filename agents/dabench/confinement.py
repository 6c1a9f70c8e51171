"""The command lines that start the kernel confined, under bubblewrap or Docker."""

import csv
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from switchpoint.agents import child
from switchpoint.agents.workers import REPEATABLE

WORK = "/work"
SCRATCH = ("/tmp", WORK, "/dev/shm")
SCRATCH_BYTES = 256 << 20
NOBODY = "65534"
CONTAINER_SECONDS = 24 * 3600  # a container's last resort, should its engine miss our end
KERNEL = "/sandbox/kernel.py"
OUR_FILES = {
    str(Path(__file__).with_name("kernel.py")): KERNEL,
    child.__file__: "/sandbox/switchpoint/agents/child.py",
}
ENVIRONMENT = REPEATABLE | {"HOME": "/tmp", "LANG": "C.UTF-8", "MPLBACKEND": "Agg"}
# Not the whole of /usr or of a prefix: projects, and their keys, can live there too.
SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo")
LINKER = ("/etc/ld.so.cache", "/etc/alternatives")
PREFIX_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")


def bubblewrap(tables: Sequence[Path]) -> list[str]:
    """No network, no other processes, and of our files only Python's and the tables."""
    command = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    command += ["--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for name, value in (ENVIRONMENT | {"PATH": "/usr/bin:/bin"}).items():
        command += ["--setenv", name, value]
    for folder in SCRATCH:
        command += ["--size", str(SCRATCH_BYTES), "--tmpfs", folder]
    for path in (*SYSTEM, *LINKER, *_python_paths()):
        command += ["--ro-bind-try", path, path]
    for source, target in _mounts(tables):
        command += ["--ro-bind", source, target]
    for folder in ("/proc", "/dev", "/"):
        command += ["--remount-ro", folder]
    return [*command, "--chdir", WORK, sys.executable, KERNEL]


def docker(tables: Sequence[Path], name: str, image: str, megabytes: int) -> list[str]:
    command = ["docker", "run", "--interactive", "--rm", "--pull=never", f"--name={name}"]
    command += ["--network=none", "--read-only", "--cap-drop=ALL", f"--user={NOBODY}:{NOBODY}"]
    command += ["--security-opt=no-new-privileges", "--pids-limit=128", "--log-driver=none"]
    command += [f"--memory={megabytes}m", f"--memory-swap={megabytes}m", f"--workdir={WORK}"]
    command += [f"--env={key}={value}" for key, value in ENVIRONMENT.items()]
    command += [f"--tmpfs={folder}:size={SCRATCH_BYTES},mode=1777" for folder in SCRATCH]
    for source, target in _mounts(tables):
        fields = ["type=bind", f"source={source}", f"target={target}", "readonly"]
        command.append(f"--mount={_csv(fields)}")
    limited = ["--signal=KILL", str(CONTAINER_SECONDS), "python3", KERNEL]
    return [*command, "--entrypoint=timeout", image, *limited]


def _mounts(tables: Sequence[Path]) -> list[tuple[str, str]]:
    return [*OUR_FILES.items(), *((str(t.absolute()), f"{WORK}/{t.name}") for t in tables)]


def _python_paths() -> list[str]:
    """The environment, and each installation that its interpreter is a link to."""
    prefixes = {sys.prefix, sys.base_prefix, *(str(link.parents[1]) for link in _links())}
    return sorted(str(Path(prefix, part)) for prefix in prefixes for part in PREFIX_PARTS)


def _links() -> Iterator[Path]:
    path = Path(sys.executable)
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _csv(fields: list[str]) -> str:
    """Docker reads a mount as a CSV row, so a comma in a path must be quoted."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields)
    return row.getvalue()
