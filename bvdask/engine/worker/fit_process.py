"""The main module of the child process in which a worker runs tasks under `fit_timeout`."""

import ctypes
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

import cloudpickle
from numba.core import event

from bvdask.engine.worker.watchdog import FitClock, active_clock

_PR_SET_PDEATHSIG = 1


class _CompilationListener(event.Listener):
    """numba holds its compiler lock while it compiles a kernel, or loads one from the cache."""

    def __init__(self, clock: FitClock) -> None:
        self._clock = clock

    def on_start(self, _: event.Event) -> None:
        self._clock.pause()

    def on_end(self, _: event.Event) -> None:
        self._clock.resume()


def serve_tasks(connection: Connection) -> None:
    """For each call, send the deadlines of its fits as floats, and then (result, error)."""
    while True:
        function, arguments, timeout = connection.recv()
        clock = FitClock(timeout, connection.send)
        listener = _CompilationListener(clock)
        try:
            with active_clock.set(clock), event.install_listener("numba:compiler_lock", listener):
                reply = cloudpickle.dumps((function(*arguments), None))
        except Exception as error:
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            reply = cloudpickle.dumps((None, error))
        connection.send_bytes(reply)
        del arguments, reply


if __name__ == "__main__":
    if sys.platform == "linux":  # A hung fit would not notice that its worker has died.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    descriptor, worker_pid = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    if os.getppid() == worker_pid:
        with suppress(EOFError, ConnectionError):
            serve_tasks(Connection(descriptor))
