"""Our matrices are narrow, so BLAS's extra threads only spin."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with threadpool_limits(1, "blas"):
        yield
