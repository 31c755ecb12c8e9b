"""What a fit that exceeded `fit_timeout` means for its algorithm's cells, now and on resuming."""

import re

import numpy as np

from bvdask.core import schema
from bvdask.cube.status_store import CellIndex
from bvdask.engine.plan import DatasetPlan, JobPlan

_HINT = "Raise fit_timeout, or leave it out, to try again"
SKIP_REASON = f"a smaller training size exceeded fit_timeout. {_HINT}"
_FAILURE_PATTERN = re.compile(r"timed out: a fit or prediction exceeded fit_timeout=(\S+) seconds")


def format_timeout_reason(fit_timeout: float) -> str:
    return f"timed out: a fit or prediction exceeded fit_timeout={fit_timeout} seconds. {_HINT}"


def exclude_timed_out(work: JobPlan, fit_timeout: float | None) -> JobPlan:
    """`work` without the cells that have timed out, or whose algorithm has at a smaller size.

    The latter are recorded as skipped. Only failures under at least this `fit_timeout` count.
    """
    if fit_timeout is None:
        return work
    plan, groups = work.plan, []
    indices = {index for group in work.groups for index in group.algorithm_indices}
    timed_out = {index: _find_timed_out_cells(plan, index, fit_timeout) for index in indices}
    for group in work.groups:
        remaining = []
        for cell in group.list_cells(work.run):
            sizes = timed_out[cell.algorithm]
            if group.size > min(sizes.values(), default=group.size):
                plan.cube.statuses.record_unfinished(cell, schema.SKIPPED, SKIP_REASON)
            elif cell not in sizes:
                remaining.append(cell.algorithm)
        if remaining:
            groups.append(group._replace(algorithm_indices=tuple(remaining)))
    return work.with_groups(*groups)


def skip_larger_timeouts(plan: DatasetPlan, algorithm_index: int, fit_timeout: float) -> None:
    """Leave only the smallest size failed, whichever of several concurrent fits ended first."""
    sizes = _find_timed_out_cells(plan, algorithm_index, fit_timeout)
    for cell, size in sizes.items():
        if size > min(sizes.values()):
            plan.cube.statuses.record_unfinished(cell, schema.SKIPPED, SKIP_REASON)


def _find_timed_out_cells(
    plan: DatasetPlan, algorithm_index: int, fit_timeout: float
) -> dict[CellIndex, int]:
    """Each one's training size."""
    statuses, sizes = plan.cube.statuses, {}
    is_failed = statuses.status[:, algorithm_index] == schema.FAILED
    for run, size_index in np.argwhere(is_failed).tolist():
        cell = CellIndex(run, algorithm_index, size_index)
        match = _FAILURE_PATTERN.match(statuses.values["reason"][cell])
        if match and float(match[1]) >= fit_timeout:
            sizes[cell] = plan.cube.manifest.sizes[size_index]
    return sizes
