"""The lock that lets one run at a time spend. The system frees it when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from switchpoint.schemas.errors import UserError
from switchpoint.storage.lake import Lake


class LakeBusy(UserError):
    """Another run holds the lake."""


@contextmanager
def exclusive(lake: Lake, wait: float = 2.0) -> Iterator[None]:
    """Hold the lake. The short wait outlasts a reader that is only checking for a crashed run."""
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
        with exclusive(lake, wait=0):
            return False
    except LakeBusy:
        return True
