"""The sandbox, tried on files, variables and a listener that these tests set up."""

import asyncio
import json
import os
import socket
import sys
from contextlib import aclosing
from uuid import uuid4

import psutil
import pytest
from support.workers import needs_sandbox, orphans_after_kill, survivors

from switchpoint.agents.dabench.sandbox import Options, Sandbox, working_kind
from switchpoint.schemas.errors import EnvironmentFault, UserError

# Records its arguments, and plays a container by running the kernel unconfined.
FAKE_DOCKER = """#!{python}
import json, os, sys
with open({log!r}, "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if sys.argv[1] == "run":
    os.execv(sys.executable, [sys.executable, "-m", "switchpoint.agents.dabench.kernel"])
"""


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "a, b.csv"
    path.write_text("x\n1\n2\n")
    return path


def sandboxed(table, **options):
    return aclosing(Sandbox("bubblewrap", Options(**options), [table]))


@needs_sandbox
async def test_cells_share_variables_and_read_the_table(table):
    async with sandboxed(table) as sandbox:
        await sandbox.run("import pandas as pd\nframe = pd.read_csv('a, b.csv')")
        assert (await sandbox.run("print('sum')\nint(frame.x.sum())")).output == "sum\n3"
        failure = await sandbox.run("1\nframe['y']")
        assert (failure.failed, failure.output) == (True, "Error on line 2: KeyError: 'y'")
        assert (await sandbox.run("raise SystemExit")).failed
        long = (await sandbox.run("print('a' + 'x' * 10**7 + 'z')")).output
        assert len(long) <= 4000 and long.startswith("a") and long.endswith("z")


@needs_sandbox
async def test_the_same_code_prints_the_same_in_a_fresh_sandbox(table):
    code = "import numpy, random\nrandom.random(), numpy.random.rand(), set('abcdef'), object()"
    async with sandboxed(table) as first, sandboxed(table) as second:
        once, again = await first.run(code), await second.run(code)
    assert once == again and not once.failed


@needs_sandbox
async def test_a_planted_file_key_and_listener_are_out_of_reach(table, monkeypatch):
    secret = uuid4().hex
    planted = table.with_name("secret.txt")
    planted.write_text(secret)
    monkeypatch.setenv("STRONG_API_KEY", secret)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        async with sandboxed(table) as sandbox:
            read = await sandbox.run(f"open({str(planted)!r}).read()")
            variables = await sandbox.run(
                "import glob, os\n"
                "dict(os.environ), [open(p).read() for p in glob.glob('/proc/[0-9]*/environ')]"
            )
            connect = await sandbox.run(
                f"import socket\nsocket.create_connection({listener.getsockname()!r}, 2)"
            )
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "FileNotFoundError" in read.output
    assert "MPLBACKEND" in variables.output and secret not in variables.output
    assert "ConnectionRefusedError" in connect.output


@needs_sandbox
async def test_only_scratch_space_can_be_written(table):
    async with sandboxed(table) as sandbox:
        for path in ("a, b.csv", "/new", "/dev/new", f"{sys.prefix}/lib/{uuid4().hex}"):
            assert "Read-only" in (await sandbox.run(f"open({path!r}, 'a')")).output
        assert not (await sandbox.run("open('out.csv', 'w').write('1')")).failed
    assert [path.name for path in table.parent.iterdir()] == [table.name]


@needs_sandbox
async def test_memory_is_limited(table):
    async with sandboxed(table, megabytes=512) as sandbox:
        assert "MemoryError" in (await sandbox.run("bytearray(1 << 30)")).output
        assert (await sandbox.run("len(bytearray(1 << 20))")).output == str(1 << 20)


@needs_sandbox
async def test_code_and_its_children_end_at_the_time_limit(table):
    before = set(psutil.Process().children(recursive=True))
    async with sandboxed(table, seconds=2) as sandbox:
        await sandbox.run(
            "import subprocess\nkept = subprocess.Popen(['sleep', '600'], start_new_session=True)"
        )
        started = set(psutil.Process().children(recursive=True)) - before
        assert "sleep" in [process.name() for process in started]
        overrun = await sandbox.run("import time\ntime.sleep(600)")
        assert overrun.failed and "more than 2 s" in overrun.output
        assert survivors(started) == []
        assert "NameError" in (await sandbox.run("kept")).output


@needs_sandbox
async def test_a_crash_is_the_codes_result_but_a_kill_from_outside_is_a_fault(table):
    before = set(psutil.Process().children())
    async with sandboxed(table) as sandbox:
        assert "ended the interpreter" in (await sandbox.run("import os\nos._exit(3)")).output
        await sandbox.run("1")
        (ours,) = set(psutil.Process().children()) - before
        asyncio.get_running_loop().call_later(0.1, ours.kill)
        with pytest.raises(EnvironmentFault):
            await sandbox.run("import time\ntime.sleep(600)")


@needs_sandbox
def test_a_busy_sandbox_dies_with_its_parent():
    program = """
from switchpoint.agents.dabench.sandbox import Options, Sandbox
async def main():
    sandbox = Sandbox("bubblewrap", Options())
    await sandbox.run("import subprocess; subprocess.Popen(['sleep', '600'])")
    await busy(sandbox.run("sum(range(10**12))"))
"""
    assert orphans_after_kill(program) == []


async def test_without_a_sandbox_it_refuses_and_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"bubblewrap: not installed.*apt install bubblewrap"):
        await working_kind(Options())


async def test_a_sandbox_that_cannot_start_is_named_with_its_message(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'no user namespaces' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="no user namespaces"):
        await working_kind(Options())


@needs_sandbox
async def test_a_sandbox_without_the_libraries_asks_for_the_extra(monkeypatch):
    without = "import sys; sys.path.clear(); import pandas"
    monkeypatch.setattr("switchpoint.agents.dabench.sandbox.PROBE", without)
    with pytest.raises(UserError, match=r"^the dabench agent needs its extra.*'pandas'"):
        await working_kind(Options(sandbox="bubblewrap"))


async def test_docker_is_asked_for_a_confined_container_that_is_then_removed(table, monkeypatch):
    log, docker = table.with_name("log"), table.with_name("docker")
    docker.write_text(FAKE_DOCKER.format(python=sys.executable, log=str(log)))
    docker.chmod(0o755)
    monkeypatch.setitem(os.environ, "PATH", str(table.parent))
    async with aclosing(Sandbox("docker", Options(megabytes=2048), [table])) as sandbox:
        assert (await sandbox.run("6 * 7")).output == "42"
    run, removal = map(json.loads, log.read_text().splitlines())
    assert {"--network=none", "--read-only", "--cap-drop=ALL", "--memory=2048m"} <= set(run)
    assert f'--mount=type=bind,"source={table}","target=/work/a, b.csv",readonly' in run
    assert removal[:2] == ["rm", "--force"] and f"--name={removal[2]}" in run
