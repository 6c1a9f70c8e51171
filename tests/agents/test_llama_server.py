"""The example in data/sql against a real llama-server with SmolLM2-135M."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from support.built_in import collected

from switchpoint.stages.project import Project

EXAMPLE = Path(__file__).parents[2] / "data" / "sql"
VARIABLES = ("SWITCHPOINT_LLAMA_SERVER", "SWITCHPOINT_TEST_MODEL")


@pytest.fixture
def llama_port(tmp_path):
    if not all(map(os.environ.get, VARIABLES)):
        pytest.skip(f"set {' and '.join(VARIABLES)} to llama-server and a GGUF model (see .ci/run)")
    program, model = map(os.environ.get, VARIABLES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 2048 -np 1 -t 1 --device none".split()
    log = tmp_path / "llama.log"
    with (
        log.open("wb") as sink,
        subprocess.Popen([program, "-m", model, *options], stdout=sink, stderr=sink) as server,
    ):
        try:
            while not is_ready(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def is_ready(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
    except OSError:
        return False
    return True


async def test_a_real_model_is_collected_with_logprobs_and_usage(tmp_path, llama_port):
    config = shutil.copytree(EXAMPLE, tmp_path / "example") / "switchpoint.toml"
    text = config.read_text().replace("max_steps = 4", "max_steps = 2")
    for port in (":8001/", ":8002/"):
        text = text.replace(port, f":{llama_port}/")
    config.write_text(text.replace("max_tokens = 60", "max_tokens = 24"))

    episodes = await collected(config, limit=1)

    assert [e["ending"] in ("success", "failure") for e in episodes.values()] == [True, True]
    uncertainty = episodes["orders-01", "cheap"]["signals"]["uncertainty"]
    assert uncertainty and all(0 < value < 1 for value in uncertainty)
    query = "SELECT action, input_tokens, output_tokens FROM steps WHERE step = 1"
    first_steps = Project.open(config).connect().sql(query).fetchall()
    assert len(first_steps) == 2
    for action, read, written in first_steps:
        assert "SELECT" in action  # a model that was converted wrongly writes noise
        assert read > 100 and 0 < written <= 24
