"""A real S3-compatible server on loopback: SeaweedFS, whose `weed` conda-forge has."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pyarrow.fs
import pytest

KEYS = {"AWS_ACCESS_KEY_ID": "test-access", "AWS_SECRET_ACCESS_KEY": "test-secret-0123456789"}
BUCKET = "lakes"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def s3_server(folder):
    """Yield a function from a name to the address of a lake, with the environment set for it."""
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS is not installed: `weed` is not on PATH")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    access, secret = KEYS.values()
    user = {"name": "test", "credentials": [{"accessKey": access, "secretKey": secret}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    options = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": ".",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "master.raftHashicorp": "true",  # elects a lone master at once
        "volume.max": 32,
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with pytest.MonkeyPatch.context() as patch, (folder / "weed.log").open("wb") as log:
        quiet = {"AWS_EC2_METADATA_DISABLED": "true", "XDG_STATE_HOME": str(folder / "state")}
        for name, value in (KEYS | quiet).items():
            patch.setenv(name, value)
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            _make_bucket(endpoint, server, folder / "weed.log")
            yield lambda name: f"s3://{BUCKET}/{name}?endpoint_override={endpoint}&region=us-east-1"
        finally:
            server.kill()
            server.wait()


def _make_bucket(endpoint, server, log):
    access, secret = KEYS.values()
    fs = pyarrow.fs.S3FileSystem(
        access_key=access,
        secret_key=secret,
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            fs.create_dir(BUCKET)
            with fs.open_output_stream(f"{BUCKET}/ready") as stream:
                stream.write(b"x" * 10_000)
            return
        except OSError:
            time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
