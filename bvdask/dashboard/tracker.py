"""A study's progress as the page shows it, kept up to date from the dispatcher's events.

The study's thread writes, and the publisher's thread reads. Each shared value is replaced or
changed in one step, so neither waits for the other.
"""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from bvdask.core import schema
from bvdask.core.redaction import redact
from bvdask.engine.callbacks import Callback
from bvdask.engine.job import CellKey
from bvdask.engine.plan import DatasetPlan

MAX_RUNNING_CELLS = 12
_MAX_REASON_LENGTH = 1000


@dataclass(eq=False)
class CurvePoint:
    """The runs of one algorithm at one training size."""

    key: str
    plan: DatasetPlan
    is_reference: bool
    algorithm_index: int
    size_index: int
    overrides: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Status and reason by run. The cube says "done" of a cell that only lacks an output."""

    def list_statuses(self) -> list[tuple[str, str]]:
        """The status and reason of each of the study's runs."""
        overrides = self.overrides.copy()  # First, since it is updated after the cube.
        cells = slice(self.plan.run_count), self.algorithm_index, self.size_index
        values = self.plan.cube.statuses.values
        stored = zip(values["status"][cells].tolist(), values["reason"][cells], strict=True)
        return [overrides.get(run, pair) for run, pair in enumerate(stored)]

    def describe_progress(self) -> dict[str, Any]:
        counts = dict.fromkeys([schema.DONE, schema.PENDING, schema.FAILED, schema.SKIPPED], 0)
        problems = []
        for (status, reason), count in Counter(self.list_statuses()).items():
            if status in counts:
                counts[status] += count
            if status in (schema.FAILED, schema.SKIPPED):
                problems.append((status, _shorten_reason(reason), count))
        return {
            "dataset": self.plan.name,
            "is_reference": self.is_reference,
            "algorithm": self.plan.algorithms[self.algorithm_index].name,
            "size": int(self.plan.cube.manifest.sizes[self.size_index]),
            "problems": problems,
        } | counts


@lru_cache(maxsize=256)
def _shorten_reason(reason: str) -> str:
    text = redact(reason)  # Before the cut, which could make a secret unrecognisable.
    return text if len(text) <= _MAX_REASON_LENGTH else text[:_MAX_REASON_LENGTH] + "…"


class StudyTracker(Callback):
    """It follows a study from its start, since the cluster may start only later."""

    def __init__(self, plans: Sequence[DatasetPlan]) -> None:
        """`plans` are shown even if they are complete, and so occur in no event."""
        self._initial_plans = plans
        self._points: dict[DatasetPlan, dict[tuple[str, int], CurvePoint]] = {}
        self._latest_plans: dict[str, DatasetPlan] = {}
        """By the URL of their cube. A later plan takes over an earlier one's entries."""
        self._keys: dict[tuple[str, bool, str, int], str] = {}
        self._active_plans: dict[str, DatasetPlan] = {}
        self._changed: set[CurvePoint] = set()
        self._running: Mapping[CellKey, float] = {}
        self._start_time, self._stage_start_time = time.monotonic(), 0.0
        self._done_seconds = self._remaining_seconds = 0.0
        self._worker_count: int | None = None

    def on_start(self, cells: Sequence[CellKey], plans: Sequence[DatasetPlan]) -> None:
        for plan in (*self._initial_plans, *plans):
            if plan not in self._points:
                self._points[plan] = self._build_points(plan)
                self._latest_plans[plan.cube.directory.url] = plan
        self._stage_start_time, self._done_seconds = time.monotonic(), 0.0
        self._active_plans = {plan.name: plan for plan in plans}
        self._override_cells(cells, schema.PENDING, "")
        self.mark_all_changed()

    def on_running(self, start_times: Mapping[CellKey, float]) -> None:
        self._running = dict(start_times)

    def on_cells_done(self, cells: Sequence[CellKey], seconds: float) -> None:
        self._done_seconds += seconds
        self._override_cells(cells, schema.DONE, "")

    def on_cell_failed(self, cell: CellKey, reason: str) -> None:
        self._override_cells([cell], schema.FAILED, reason)

    def on_cells_skipped(self, cells: Sequence[CellKey], reason: str) -> None:
        self._override_cells(cells, schema.SKIPPED, reason)

    def on_estimate(self, remaining_seconds: float, worker_count: int) -> None:
        self._remaining_seconds, self._worker_count = remaining_seconds, worker_count

    def on_end(self) -> None:
        self._active_plans, self._running = {}, {}

    def mark_all_changed(self) -> None:
        for plan in self._latest_plans.values():
            self._changed.update(self._points[plan].values())

    def pop_changed_points(self) -> list[CurvePoint]:
        points = [self._changed.pop() for _ in range(len(self._changed))]
        return sorted(points, key=lambda point: int(point.key))

    def summarize(self) -> dict[str, Any]:
        now, running, plans = time.monotonic(), self._running, self._active_plans
        longest = heapq.nsmallest(MAX_RUNNING_CELLS, running, key=running.__getitem__)
        return {
            "datasets": [plan.name for plan in self._initial_plans],
            "is_fitting": bool(plans),
            "elapsed_seconds": now - self._start_time,
            "remaining_seconds": self._estimate_remaining_seconds(now, running, plans.values()),
            "worker_count": self._worker_count,
            "running_count": len(running),
            "running": [cell._asdict() | {"seconds": now - running[cell]} for cell in longest],
        }

    def _estimate_remaining_seconds(
        self, now: float, running: Mapping[CellKey, float], plans: Iterable[DatasetPlan]
    ) -> float | None:
        """The remaining work at this stage's rate so far, which reflects threads and overhead."""
        deadlines = [x.deadline.get_remaining_seconds() if x.deadline else math.inf for x in plans]
        if not deadlines or not self._done_seconds:
            return None
        # The cells of one job share its start time.
        work_seconds = self._done_seconds + sum(now - start for start in set(running.values()))
        seconds = self._remaining_seconds * (now - self._stage_start_time) / work_seconds
        return max(min(seconds, max(deadlines)), 0)

    def _build_points(self, plan: DatasetPlan) -> dict[tuple[str, int], CurvePoint]:
        manifest, points = plan.cube.manifest, {}
        is_reference = manifest.is_reference
        for index, algorithm in plan.algorithms.items():
            for size in plan.sizes:
                coordinates = plan.name, is_reference, algorithm.name, size
                key = self._keys.setdefault(coordinates, str(len(self._keys)))
                point = CurvePoint(key, plan, is_reference, index, manifest.sizes.index(size))
                points[algorithm.name, size] = point
        return points

    def _override_cells(self, cells: Iterable[CellKey], status: str, reason: str) -> None:
        override = status, reason
        for dataset, algorithm, size, run in cells:
            point = self._points[self._active_plans[dataset]][algorithm, size]
            point.overrides[run] = override
            self._changed.add(point)
