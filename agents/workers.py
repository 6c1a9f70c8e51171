"""Worker processes, for environments that may hang, leak or keep global state."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import IO, Any, Self

from switchpoint.schemas.errors import EnvironmentFault

MAX_REPLY_BYTES = 16 << 20
EXIT_SECONDS = 5
KILLED = (-9, -15, 128 + 9, 128 + 15)  # SIGKILL and SIGTERM, also as a sandbox reports them
# What an interpreter needs to start. Keys, which live in other variables, stay behind.
INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT")
REPEATABLE = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerTimeout(EnvironmentFault):
    """The worker gave no reply in time, and has been killed."""


class WorkerDied(EnvironmentFault):
    """The worker ended, or wrote something other than a reply."""


class WorkerKilled(EnvironmentFault):
    """Someone else killed the worker, as the system does when memory runs out."""


class Worker:
    """A child process that runs `child.serve`, and is asked one thing at a time."""

    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self._process = process
        self._log = log
        self.uses = 0

    @classmethod
    async def start(cls, command: Sequence[str], inherited: Sequence[str] = INHERITED) -> Self:
        log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            env={name: os.environ[name] for name in inherited if name in os.environ} | REPEATABLE,
            limit=MAX_REPLY_BYTES,
            process_group=0,  # Ctrl-C is for the parent, which then closes its workers
        )
        return cls(process, log)

    @classmethod
    async def of_module(cls, module: str) -> Self:
        return await cls.start([sys.executable, "-P", "-m", module])

    @property
    def alive(self) -> bool:
        return self._process.returncode is None and not self._log.closed

    async def ask(self, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        """Return the reply. On any other ending the worker is closed: it is mid-request."""
        try:
            async with asyncio.timeout(seconds):
                return await self._exchange(request)
        except TimeoutError:
            await self.close()
            raise WorkerTimeout(f"the worker process gave no reply in {seconds:g} s") from None
        except (ValueError, OSError):
            raise await self._post_mortem() from None
        except asyncio.CancelledError:
            await self.close()
            raise

    async def close(self) -> None:
        self._log.close()
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()

    async def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        await self._process.stdin.drain()
        reply = json.loads(await self._process.stdout.readline())
        if not isinstance(reply, dict):
            raise ValueError("not a reply")
        return reply

    async def _post_mortem(self) -> EnvironmentFault:
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), EXIT_SECONDS)
            if self._process.returncode in KILLED:
                return WorkerKilled("the worker process was killed")
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
            lines = self._log.read().decode(errors="replace").strip().splitlines()
            return WorkerDied(f"the worker process ended: {lines[-1] if lines else 'no message'}")
        finally:
            await self.close()


class Pool:
    """At most `size` workers, started on demand and replaced after `uses` leases."""

    def __init__(
        self, start: Callable[[], Awaitable[Worker]], size: int, uses: int | None = None
    ) -> None:
        self._start = start
        self._slots = asyncio.Semaphore(size)
        self._uses = uses
        self._idle: list[Worker] = []

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[Worker]:
        async with self._slots:
            worker = await self._take()
            worker.uses += 1
            try:
                yield worker
            finally:
                if worker.alive and worker.uses != self._uses:
                    self._idle.append(worker)
                else:
                    await worker.close()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _take(self) -> Worker:
        while self._idle:
            worker = self._idle.pop()
            if worker.alive:
                return worker
            await worker.close()
        return await self._start()
