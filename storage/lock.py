"""The lock that lets one run at a time spend. The system frees it when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from switchpoint.schemas.errors import UserError
from switchpoint.storage.lake import Lake
from switchpoint.storage.lease import STALE_SECONDS, is_leased_elsewhere, leased


class LakeBusy(UserError):
    """Another run holds the lake."""


@contextmanager
def exclusive(lake: Lake, wait: float = 2.0) -> Iterator[None]:
    """Hold the lake. The short wait outlasts a reader that is only checking for a crashed run."""
    with _on_this_machine(lake, wait), leased(lake) as ours:
        if not ours:
            raise LakeBusy(
                f"a run on another machine is using {lake}, or was within the last "
                f"{STALE_SECONDS:.0f} s; this one bought nothing"
            )
        yield


@contextmanager
def _on_this_machine(lake: Lake, wait: float) -> Iterator[None]:
    lake.work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lake.work / "lock", thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise LakeBusy(f"another run is using {lake}; this one bought nothing") from None
    try:
        yield
    finally:
        lock.release()


def is_busy(lake: Lake) -> bool:
    if not lake.work.exists():
        return False
    try:
        with _on_this_machine(lake, wait=0):
            return is_leased_elsewhere(lake)
    except LakeBusy:
        return True
