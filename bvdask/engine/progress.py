"""The progress bar, and the study's messages above it, on standard error."""

import logging
import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from bvdask.engine.callbacks import Callback
from bvdask.engine.job import CellKey
from bvdask.engine.plan import DatasetPlan
from bvdask.engine.worker.watchdog import get_current_cells

log = logging.getLogger("bvdask")

_LOG_INTERVAL_SECONDS = 10
_NO_WORKER_TIMEOUT_SECONDS = 10
_TICK_SECONDS = 1
_LONG_FIT_SECONDS = 5
_MAX_LONG_FITS = 3


class _ThreadFreeTqdm(tqdm):
    """tqdm's monitor thread and multiprocessing lock would outlive the study."""

    monitor_interval = 0


_ThreadFreeTqdm.set_lock(threading.RLock())


class ProgressReporter(Callback):
    """One bar for all of a study's stages, until `close`.

    It measures expected seconds, since one large cell outweighs a hundred small ones.
    """

    def __init__(self) -> None:
        self._cell_count, self._finished_count, self._elapsed_seconds = 0, 0, 0.0
        self._failed_algorithms: set[str] = set()
        self._bar: Any = None
        self._fraction, self._lock = 0.0, threading.Lock()
        self._start_times: Mapping[CellKey, float] = {}
        self._fit_lines: list[tqdm] = []

    def on_start(self, cells: Sequence[CellKey], plans: Sequence[DatasetPlan]) -> None:
        self._cell_count += len(cells)
        self._warning_time = time.monotonic() + _NO_WORKER_TIMEOUT_SECONDS
        is_reference = any(plan.cube.manifest.is_reference for plan in plans)
        self._label = f"reference models for {plans[0].name}: " if is_reference else ""
        self._bar = self._bar or _ThreadFreeTqdm(
            total=1.0,
            desc=self._format_count(),
            bar_format=(
                "{percentage:3.0f}%|{bar:30}| {desc}, {elapsed} elapsed, {remaining} left{postfix}"
            ),
            smoothing=0,
            miniters=-1,  # The fraction falls when the estimate of the remaining work rises.
            mininterval=0.2 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS,
            disable=not log.isEnabledFor(logging.INFO),
        )
        self._has_ended = threading.Event()
        # No event is sent while a fit runs in this process.
        self._ticker = threading.Thread(target=self._refresh_until_end, daemon=True)
        self._ticker.start()

    def on_running(self, start_times: Mapping[CellKey, float]) -> None:
        self._start_times = start_times

    def on_cells_done(self, cells: Sequence[CellKey], seconds: float) -> None:
        self._finished_count += len(cells)
        self._elapsed_seconds += seconds

    def on_cell_failed(self, cell: CellKey, reason: str) -> None:
        dataset, algorithm, size, _ = cell
        self._finished_count += 1
        if algorithm not in self._failed_algorithms:
            self._failed_algorithms.add(algorithm)
            log.warning("%s failed on %s at size %s: %s", algorithm, dataset, f"{size:,}", reason)

    def on_cells_skipped(self, cells: Sequence[CellKey], reason: str) -> None:
        self._finished_count += len(cells)

    def on_estimate(self, remaining_seconds: float, worker_count: int) -> None:
        elapsed = self._elapsed_seconds
        self._fraction = elapsed / (elapsed + remaining_seconds) if elapsed else 0
        self._update_bar()
        now = time.monotonic()
        if worker_count:
            self._warning_time = now + _NO_WORKER_TIMEOUT_SECONDS
        elif now > self._warning_time:
            self._warning_time = math.inf
            log.warning("No worker is left; waiting for one. Ctrl-C keeps what is done.")

    def on_end(self) -> None:
        self._has_ended.set()
        self._ticker.join()
        if self._finished_count == self._cell_count:
            self._fraction = 1
        self._start_times = {}
        self._show_long_fits([])
        self._update_bar()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _refresh_until_end(self) -> None:
        while not self._has_ended.wait(_TICK_SECONDS):
            self._show_long_fits(format_long_fits(self._start_times))
            self._update_bar()

    def _show_long_fits(self, descriptions: Sequence[str]) -> None:
        """A terminal would cut off a longer line, so there each fit has its own."""
        if self._bar.disable or not sys.stderr.isatty():
            text = f"running longest: {'; '.join(descriptions)}" if descriptions else ""
            self._bar.set_postfix_str(text, refresh=False)
            return
        while len(self._fit_lines) > len(descriptions):
            self._fit_lines.pop().close()
        while len(self._fit_lines) < len(descriptions):
            self._fit_lines.append(_ThreadFreeTqdm(bar_format="{desc}", leave=False))
        for line, description in zip(self._fit_lines, descriptions, strict=True):
            line.set_description_str(f"  running {description}")

    def _update_bar(self) -> None:
        with self._lock:
            self._bar.set_description_str(self._format_count(), refresh=False)
            self._bar.n = self._fraction
            self._bar.update(0)

    def _format_count(self) -> str:
        return f"{self._label}{self._finished_count:,} of {self._cell_count:,} cells"


def format_long_fits(start_times: Mapping[CellKey, float]) -> list[str]:
    """A description of each of the jobs that have run longest, the longest first."""
    current, now = get_current_cells(), time.monotonic()
    jobs = defaultdict(list)
    for cell, start_time in start_times.items():
        if now - start_time >= _LONG_FIT_SECONDS:
            jobs[start_time, cell.dataset, cell.run].append(cell)
    descriptions = []
    for (start_time, dataset, run), cells in sorted(jobs.items())[:_MAX_LONG_FITS]:
        cells = [cell for cell in cells if cell in current] or cells
        names = list(dict.fromkeys(cell.algorithm for cell in cells))
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        sizes = sorted({cell.size for cell in cells})
        span = f"sizes {sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 1 else f"size {sizes[0]:,}"
        duration = tqdm.format_interval(now - start_time)
        descriptions.append(f"{listed} on {dataset} at {span}, run {run}, for {duration}")
    return descriptions


class _TqdmHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _ThreadFreeTqdm.write(self.format(record), file=sys.stderr)


_HANDLER = _TqdmHandler()
_logger_lock = threading.Lock()
_saved_logger_states: list[tuple[int, bool]] = []
"""A stack, so that whichever of several threads ends last restores the user's state."""


@contextmanager
def show_messages(verbose: bool = True) -> Iterator[None]:
    """Show the package's log in the block: everything if `verbose`, otherwise only warnings."""
    with _logger_lock:
        _saved_logger_states.append((log.level, log.propagate))
        log.addHandler(_HANDLER)
        log.setLevel(logging.INFO if verbose else logging.WARNING)
        log.propagate = False  # Or a program that logs would show each message twice.
    try:
        yield
    finally:
        with _logger_lock:
            level, log.propagate = _saved_logger_states.pop()
            log.setLevel(level)
            if not _saved_logger_states:
                log.removeHandler(_HANDLER)
