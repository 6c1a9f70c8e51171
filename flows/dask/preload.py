"""Set-up of the workers that Switchpoint starts itself. Dask calls `dask_setup` in each."""

import os
import signal
import sys
from contextlib import ExitStack

from switchpoint.flows.backend import quiet_console

_for_life = ExitStack()


def dask_setup(worker: object) -> None:
    # Ctrl-C reaches the whole process group. The coordinator passes it on, so that calls land.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(sys.stderr.fileno(), 1)  # what an agent prints must not end up in a command's JSON
    _for_life.enter_context(quiet_console())
