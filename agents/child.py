"""The child's side of a worker process: requests in, replies out, one JSON object a line.

This file needs only the standard library, so that it also runs inside a bare sandbox.
"""

import ctypes
import json
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

Handler = Callable[[dict[str, Any]], dict[str, Any]]
PR_SET_PDEATHSIG = 1


def serve(handle: Handler) -> None:
    """Answer requests until the parent hangs up or dies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _die_with_parent(requests.fileno())
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)  # a library that prints must not write into the replies
    for line in requests:
        replies.write(json.dumps(handle(json.loads(line))).encode() + b"\n")
        replies.flush()


def limit_memory(megabytes: int) -> None:
    """Make allocations fail past the limit. Only Linux counts mapped memory against it."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))


def _die_with_parent(requests: int) -> None:
    """An idle child sees its input end; this also ends a busy one, after `kill -9` too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform != "win32":
        threading.Thread(target=_exit_at_hangup, args=(requests,), daemon=True).start()


def _exit_at_hangup(pipe: int) -> None:
    watch = select.poll()
    watch.register(pipe, select.POLLHUP)
    watch.poll()
    os._exit(0)
