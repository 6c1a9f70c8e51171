"""The lock across machines, for a lake on S3: a small object that its holder keeps fresh.

A contender writes its own object and then lists them all, so of two at once at least one sees the
other. Ages are read off the server's clock alone.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from switchpoint.schemas.clock import now
from switchpoint.storage.lake import Lake

FOLDER = "_lease"
RENEW_SECONDS = 5.0
SAFE_SECONDS = 60.0  # with no renewal for this long, the holder buys no more
STALE_SECONDS = 120.0  # and after this long another machine may take over


@contextmanager
def leased(lake: Lake) -> Iterator[bool]:
    """Yield whether the lake is ours. The caller holds this machine's own lock on it."""
    if not lake.remote:
        yield True
        return
    # One name a machine: its lock shows that an earlier holder of the name is dead.
    name, over = f"{FOLDER}/{lake.machine}", threading.Event()
    keeper = threading.Thread(target=_keep, args=(lake, name, over), daemon=True)
    _renew(lake, name)
    keeper.start()
    try:
        renewals = _renewals(lake)
        ours = renewals.pop(lake.machine)
        yield all(ours - theirs > STALE_SECONDS for theirs in renewals.values())
    finally:
        over.set()
        keeper.join()
        lake.safe_until = math.inf
        with suppress(OSError):  # it will go stale
            lake.delete(name)


def is_leased_elsewhere(lake: Lake) -> bool:
    """Whether another machine seems to hold the lake. It writes nothing."""
    renewals = _renewals(lake) if lake.remote else {}
    fresh = (machine for machine, at in renewals.items() if time.time() - at < STALE_SECONDS)
    return any(machine != lake.machine for machine in fresh)


def _renewals(lake: Lake) -> dict[str, float]:
    return {info.base_name: info.mtime_ns / 1e9 for info in lake.listing(FOLDER) if info.is_file}


def _renew(lake: Lake, name: str) -> None:
    began = time.time()  # not the monotonic clock, which stands still while a laptop sleeps
    lake.touch(name, now().isoformat().encode())
    lake.safe_until = began + SAFE_SECONDS


def _keep(lake: Lake, name: str, over: threading.Event) -> None:
    while not over.wait(RENEW_SECONDS) and time.time() < lake.safe_until:
        with suppress(OSError):
            _renew(lake, name)
