"""The checks for one column that reveals the target: a row counter, or a copy of the target."""

from math import lgamma, log

import numpy as np
from numpy.typing import NDArray

from bvdask.datasets.formatting import format_list
from bvdask.diagnosis.checks.column_kinds import ColumnKind
from bvdask.diagnosis.checks.losses import (
    MODEL_ROWS,
    compute_pair_losses,
    cross_validate_residuals,
    encode_target,
)
from bvdask.diagnosis.checks.records import Record, create_record
from bvdask.diagnosis.checks.sample import CheckSample

# A loss is a fraction of the loss of a constant prediction.
# These were chosen by simulation, with benchmarks/data_checks.py.
MAX_CLASSIFICATION_LOSS = 0.1
MAX_REGRESSION_LOSS = 0.02
MIN_REMAINING_LOSS = 0.15
MIN_ORDER_GAIN = 0.05
MIN_ORDER_Z_SCORE = 4.5

MIN_ROWS = 30
_MAX_CHANCE = 1e-4
"""The largest probability that some unrelated column separates the classes."""
_MAX_COUNTERS = 8


def _measure_order_gain(sample: CheckSample, position: int, rng: np.random.Generator) -> float:
    """The fraction of the target's variation that a column's order explains; 0 if within noise."""
    # Rows of one group are never split, so their similarity reveals nothing.
    rows = rng.permutation(np.unique(sample.groups, return_index=True)[1])
    if len(rows) < 2:
        return 0
    order = np.argsort(sample.matrix[rows, position], kind="stable")
    gain = 1 - compute_pair_losses(sample.y[rows], order).mean()
    # In random order, the mean's standard deviation is about 1 / sqrt(n).
    return gain if gain > max(MIN_ORDER_GAIN, MIN_ORDER_Z_SCORE / np.sqrt(len(rows))) else 0


def check_row_counter(sample: CheckSample, rng: np.random.Generator) -> Record:
    gains = {
        sample.names[position]: _measure_order_gain(sample, position, rng)
        for position in sample.find_columns(ColumnKind.COUNTER)[:_MAX_COUNTERS]
    }
    if not (names := [name for name, gain in gains.items() if gain]):
        return create_record("row_counter", True, "No row number reveals the target.")
    detail = (
        f"{format_list(names)} numbers the rows, and their order explains "
        f"{max(gains.values()):.0%} of the variation in the target, which it cannot for new rows."
    )
    return create_record("row_counter", False, detail, names)


def is_recoded_target(sample: CheckSample, position: int) -> bool:
    """Whether the column has one value for each class, or is monotonic in a numeric target."""
    sample = sample.select_rows(~np.isnan(sample.matrix[:, position]))
    values, y = sample.matrix[:, position], sample.y
    if sample.is_regression:
        return any((np.diff(y[np.lexsort((y, each))]) >= 0).all() for each in (values, -values))
    pair_count = np.unique([values, y], axis=1).shape[1]
    return pair_count == len(np.unique(values)) == len(np.unique(y))


def _can_separate_by_chance(y: NDArray[np.int64], column_count: int) -> bool:
    """Whether there are so few orders of the labels that a random one may sort them by class."""
    counts = np.unique(y, return_counts=True)[1].tolist()
    log_sorted_orders = lgamma(len(counts) + 1) + sum(lgamma(count + 1) for count in counts)
    return log_sorted_orders - lgamma(len(y) + 1) + log(column_count) > log(_MAX_CHANCE)


def _compute_column_losses(sample: CheckSample) -> NDArray[np.float64]:
    """The loss of predicting from each column alone. The rows must be in random order.

    It is the lower of those on all rows and, if they vary enough, on the rows that have a value.
    """
    is_missing = np.isnan(sample.matrix)
    by_value = compute_pair_losses(sample.y, np.argsort(sample.matrix, axis=0, kind="stable"))
    at_random = compute_pair_losses(sample.y, np.argsort(is_missing, axis=0, kind="stable"))
    # Even a copy has one error at each boundary between classes.
    boundary_count = 0 if sample.is_regression else len(np.unique(sample.y)) - 1
    boundary_loss, pair_count = boundary_count * by_value.max(axis=0), len(by_value)
    is_present = np.arange(1, pair_count + 1)[:, None] < np.count_nonzero(~is_missing, axis=0)
    baseline = at_random.sum(axis=0, where=is_present)
    present_losses = (by_value.sum(axis=0, where=is_present) - boundary_loss) / baseline.clip(1)
    present_losses[(baseline < pair_count / 2) | ~is_missing.any(axis=0)] = 1
    return np.minimum((by_value.sum(axis=0) - boundary_loss) / pair_count, present_losses).clip(0)


def _is_easy_without(sample: CheckSample, names: list[str], rng: np.random.Generator) -> bool:
    """Whether the task is easy rather than leaked: half of the columns solve it, or the rest."""
    if len(names) >= max(len(sample.indices) / 2, 2):
        return True
    residuals = cross_validate_residuals(sample.drop_columns(names), rng)
    constant_loss = encode_target(sample).var(axis=0).mean()
    return bool(np.mean(residuals**2) < MIN_REMAINING_LOSS * constant_loss)


def check_target_leak(sample: CheckSample, rng: np.random.Generator) -> Record:
    record = create_record("target_leak", True, "No column is a copy of the target.")
    sample = sample.draw_rows(MODEL_ROWS, rng)
    names = sample.names
    if len(sample.y) < MIN_ROWS or len(sample.layout.columns) == 1 or not names:
        return record
    if not sample.is_regression and _can_separate_by_chance(sample.y, len(names)):
        return record
    losses = _compute_column_losses(sample)
    limit = MAX_REGRESSION_LOSS if sample.is_regression else MAX_CLASSIFICATION_LOSS
    # A numeric target that follows time has a trend, which is for the drift check.
    is_trend = sample.is_regression & (sample.kinds == ColumnKind.TIME)
    positions = [
        position
        for position in np.flatnonzero(losses <= limit).tolist()
        if not is_trend[position] or is_recoded_target(sample, position)
    ]
    if positions and _is_easy_without(sample, [names[p] for p in positions], rng):
        positions = [position for position in positions if is_recoded_target(sample, position)]
    if not positions:
        return record
    leaked = [names[position] for position in positions]
    detail = (
        f"{format_list(leaked)} alone explains {1 - losses[positions].max():.0%} of the variation "
        "in the target, so it is probably derived from the target and unknown at prediction time."
    )
    return create_record("target_leak", False, detail, leaked)
