"""The check for drift: later rows are harder to predict from earlier ones than from any."""

import numpy as np

from bvdask.diagnosis.checks.column_kinds import ColumnKind, is_sorted
from bvdask.diagnosis.checks.losses import (
    FOLD_COUNT,
    MODEL_ROWS,
    compute_residuals,
    cross_validate_residuals,
    encode_target,
)
from bvdask.diagnosis.checks.records import Record, create_record
from bvdask.diagnosis.checks.sample import CheckSample

# Chosen by simulation, with benchmarks/data_checks.py.
MIN_LOSS_RATIO = 1.1
MAX_TREND_Z_SCORE = 3
MIN_Z_SCORE = 3.5

_MIN_TEST_ROWS = 30
_MIN_SORTED_VALUES = 50
_MAX_TIME_COLUMNS = 3


def _measure_loss_ratio(sample: CheckSample, position: int, rng: np.random.Generator) -> float:
    """Forward over shuffled loss, at equal training size on the latest rows; 1 if within noise."""
    sample = sample.select_rows(~np.isnan(sample.matrix[:, position])).draw_rows(MODEL_ROWS, rng)
    dates = sample.matrix[:, position]
    if len(dates) < FOLD_COUNT * _MIN_TEST_ROWS:
        return 1
    is_late = dates >= np.quantile(dates, 1 - 1 / FOLD_COUNT)
    if is_late.mean() > 0.5:
        is_late = dates > dates[is_late].min()
    groups = np.unique(sample.groups[is_late], return_inverse=True)[1]
    if groups.max(initial=0) + 1 < _MIN_TEST_ROWS:
        return 1
    residuals = np.stack(
        [compute_residuals(sample, is_late, rng), cross_validate_residuals(sample, rng)[is_late]]
    )
    if sample.kinds[position] != ColumnKind.TIME:
        # If this is an ordinary feature, trees cannot extrapolate its effect, which is no drift.
        residuals -= residuals.mean(axis=1, keepdims=True)
    forward, shuffled = np.sum(residuals**2, axis=2)
    differences = np.bincount(groups, forward - shuffled)
    if differences.mean() <= MIN_Z_SCORE * differences.std() / np.sqrt(len(differences)):
        return 1
    return forward.sum() / max(shuffled.sum(), forward.sum() / 100)


def _has_trend(sample: CheckSample) -> bool:
    """Whether the target's mean changes along the rows, by a CUSUM test."""
    target = encode_target(sample)
    totals = np.cumsum(target - target.mean(axis=0), axis=0)
    # Under a random order these form a Brownian bridge, whose deviation is at most this.
    deviations = target.std(axis=0) * np.sqrt(len(target)) / 2
    return bool((np.abs(totals) > MAX_TREND_Z_SCORE * deviations).any())


def _find_time_columns(sample: CheckSample) -> list[int]:
    """The positions of the times, sorted ones first; or else of a column that may stand for time.

    That is a sorted one without an effect of its own, which a feature would have.
    """
    matrix = sample.matrix
    if positions := sample.find_columns(ColumnKind.TIME):
        return sorted(positions, key=lambda position: not is_sorted(matrix[:, position]))
    positions = [
        position
        for position in sample.find_columns(ColumnKind.NUMBER, ColumnKind.COUNTER)
        if is_sorted(matrix[:, position])
        and len(np.unique(matrix[:, position])) >= _MIN_SORTED_VALUES
    ]
    return [] if not positions or _has_trend(sample) else positions[:1]


def check_drift(sample: CheckSample, rng: np.random.Generator) -> Record:
    if not (positions := _find_time_columns(sample)):
        return create_record("drift", True, "There is no date column to validate forward on.")
    for position in positions[:_MAX_TIME_COLUMNS]:
        if (ratio := _measure_loss_ratio(sample, position, rng)) >= MIN_LOSS_RATIO:
            name = sample.names[position]
            detail = (
                f"The data drifts with {name!r}: on the latest rows, a model trained on earlier "
                f"rows has {ratio:.1f} times the loss that shuffled cross-validation reports."
            )
            return create_record("drift", False, detail, [name])
    detail = "Validating forward in time is not measurably worse than shuffled cross-validation."
    return create_record("drift", True, detail)
