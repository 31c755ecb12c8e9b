"""Which fits this process is running, and when each is due under `fit_timeout`."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from bvdask.engine.job import CellKey


class FitClock:
    """The seconds that each fit of one task has used. It stops while kernels are compiled."""

    def __init__(self, timeout: float, send_deadline: Callable[[float], None]) -> None:
        self.used_seconds: dict[Hashable, float] = defaultdict(float)
        self._timeout, self._send_deadline = timeout, send_deadline
        self._lock = threading.Lock()  # An estimator's own threads may compile.
        self._deadline = math.inf
        self._pause_depth, self._pause_time = 0, 0.0

    @contextmanager
    def measure_fit(self, key: Hashable | None) -> Iterator[None]:
        self._set_deadline(time.monotonic() + self._timeout - self.used_seconds[key])
        try:
            yield
        finally:
            if key is not None:
                self.used_seconds[key] = self._timeout - (self._deadline - time.monotonic())
            self._set_deadline(math.inf)

    def pause(self) -> None:
        with self._lock:
            self._pause_depth += 1
            if self._pause_depth == 1:
                self._pause_time = time.monotonic()
                self._send_deadline(math.inf)

    def resume(self) -> None:
        with self._lock:
            self._pause_depth -= 1
            if not self._pause_depth:
                self._deadline += time.monotonic() - self._pause_time
                self._send_deadline(self._deadline)

    def _set_deadline(self, deadline: float) -> None:
        with self._lock:
            self._deadline = deadline
            self._send_deadline(deadline)


active_clock: ContextVar[FitClock | None] = ContextVar("active_clock", default=None)
_cells_by_thread: dict[int, tuple[CellKey, ...]] = {}


@contextmanager
def watch_fit(cells: tuple[CellKey, ...], fold: int | None) -> Iterator[None]:
    """Mark an estimator's work. `fit_timeout` applies to all blocks of these cells' fold together.

    Without `fold`, as for a prediction, it applies to this block alone.
    """
    clock, key = active_clock.get(), None if fold is None else (cells, fold)
    _cells_by_thread[threading.get_ident()] = cells
    try:
        with clock.measure_fit(key) if clock else nullcontext():
            yield
    finally:
        del _cells_by_thread[threading.get_ident()]


def get_current_cells() -> set[CellKey]:
    """The cells whose estimators are at work in this process now."""
    return {cell for cells in _cells_by_thread.copy().values() for cell in cells}
