"""The coordinator's connection to Dask. Its methods block, so they are called in threads."""

import asyncio
import contextvars
import logging
import pickle
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import dask.config
from distributed import KilledWorker, LocalCluster
from prefect import flow
from prefect.context import FlowRunContext, get_settings_context
from prefect_dask.task_runners import DaskTaskRunner

from switchpoint.flows.backend import no_analytics
from switchpoint.flows.dask.piece import (
    BEAT_SECONDS,
    Orders,
    Piece,
    Report,
    Returned,
    recover,
    run_piece,
)
from switchpoint.schemas.cluster import Cluster
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import digest
from switchpoint.stages.cluster import CONNECT_SECONDS, count_workers
from switchpoint.stages.session import Session

_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    "distributed.worker.daemon": False,  # agents may start processes, which a daemon cannot
    "distributed.deploy.lost-worker-timeout": "10m",  # a busy machine restarts one slowly
}
_AWAY = (OSError, RuntimeError, AttributeError)  # what a client raises once its scheduler is gone


@flow(name="switchpoint", persist_result=False)
def _stand_in() -> None:
    """Prefect sends a task's flow to its worker, and the real one holds the session's keys."""


class Link:
    def __init__(self, session: Session, cluster: Cluster) -> None:
        self.remote = cluster.address is not None
        self.topic = f"switchpoint-{digest(str(session.lake))}"
        self.hurry = False
        self._session, self._cluster = session, cluster
        self._settings, self._flow = get_settings_context(), FlowRunContext.get()
        self._runner: Any = None
        self._exits = ExitStack()
        self._opening, self._ordering = threading.Lock(), threading.Lock()

    @property
    def client(self) -> Any:
        """Local workers start at the first use, so a night with nothing to do starts none."""
        with self._opening:
            if self._runner is None:
                self._open()
        return self._runner.client

    def _open(self) -> None:
        dask_log = logging.getLogger("distributed")  # Prefect would print all that it says
        self._exits.callback(setattr, dask_log, "propagate", dask_log.propagate)
        dask_log.propagate = False
        address = self._cluster.address
        where = {"address": address} if address else {"cluster": self._start_workers()}
        runner = DaskTaskRunner(**where, client_kwargs={"timeout": CONNECT_SECONDS})
        try:
            client = self._exits.enter_context(runner).client
        except OSError as error:
            raise self._session.config.error(f"Dask does not answer: {error}") from None
        # Another run's id tells the workers of a dead coordinator to stop.
        client.set_metadata([self.topic], {"orders": tuple(self._orders())})
        self._runner = runner
        over = threading.Event()
        self._exits.callback(over.set)
        threading.Thread(target=self._keep_ordering, args=(over,), daemon=True).start()

    def _start_workers(self) -> Any:
        self._exits.enter_context(dask.config.set(_LOCAL_SETTINGS))
        workers = LocalCluster(
            n_workers=self._cluster.workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,  # one-time certificates: whoever reaches a scheduler can run code
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=["switchpoint.flows.dask.preload"],
        )
        return self._exits.enter_context(workers)

    def close(self) -> None:
        with self._opening:
            self._exits.close()

    def count_workers(self) -> int:
        return count_workers(self.client, self._cluster.address)

    def _orders(self) -> Orders:
        orders, halt = Orders(self._session.run_id, time.time()), self._session.brake.halt
        return (
            orders._replace(halt=halt.message, kind=halt.kind, hurry=self.hurry) if halt else orders
        )

    def _order(self) -> None:
        with self._ordering:
            self._runner.client.set_metadata([self.topic, "orders"], tuple(self._orders()))

    def _keep_ordering(self, over: threading.Event) -> None:
        # A coordinator whose lease has run out falls silent, so its workers stop too.
        while not over.wait(BEAT_SECONDS) and time.time() < self._session.lake.safe_until:
            with suppress(*_AWAY):
                self._order()

    def submit(self, name: str, piece: Piece) -> Any:
        """Send the piece as a Prefect task of this flow, and return Dask's future."""
        if self.client and self.remote:
            self._on_workers(no_analytics)  # before a task makes them import Prefect
        self._order()

        def send() -> Any:
            with self._settings.model_copy(), ExitStack() as stack:
                if self._flow:
                    bare = {"flow": _stand_in, "parameters": {}}
                    stack.enter_context(self._flow.model_copy(update=bare))
                return self._runner.submit(run_piece, {"name": name, "packed": pickle.dumps(piece)})

        return contextvars.Context().run(send).wrapped_future

    def result(self, future: Any) -> Returned | None:
        """What a finished task returned; None if its worker was lost."""
        try:
            returned: Returned | None = future.result().result(_sync=True)
        except Exception as error:
            if isinstance(error, KilledWorker) or future.status in ("cancelled", "lost"):
                return None
            raise UserError(
                f"a Dask worker could not run its task ({error!r}); workers need this version "
                "of Switchpoint, and must reach the Prefect server at PREFECT_API_URL"
            ) from None
        return returned

    def report(self, ticket: str) -> Report | None:
        with suppress(*_AWAY):
            if found := self.client.get_metadata([self.topic, ticket], None):
                return Report(*found)
        return None

    def is_gone(self, worker: str) -> bool:
        with suppress(*_AWAY):
            return worker not in self.client.nthreads()
        return False

    def withdraw(self, ticket: str, future: Any) -> None:
        """Use up the ticket, so that no worker starts the piece after all."""
        with suppress(*_AWAY):
            if not self.report(ticket):
                self.client.set_metadata([self.topic, ticket], tuple(Report(time.time())))
            future.cancel()

    def recover(self, ticket: str = "*") -> bool:
        """Have every machine store the journals left on it; say whether one had any."""
        found = recover(self._session.config, ticket)
        if self.remote:
            self._on_workers(no_analytics)
            answers = self._on_workers(recover, self._session.config, ticket)
            if busy := [answer for answer in answers if isinstance(answer, UserError)]:
                raise busy[0]
            found |= True in answers
        return found

    def _on_workers(self, function: Any, *arguments: Any) -> list[Any]:
        try:
            # In a thread there, as Dask calls it on the loop that keeps the worker alive.
            answers = self.client.run(asyncio.to_thread, function, *arguments, on_error="return")
        except _AWAY:
            return []
        return list(answers.values())
