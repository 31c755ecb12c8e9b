"""The check for an identifier, such as a patient's, whose rows share their target."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bvdask.datasets.formatting import format_list
from bvdask.diagnosis.checks.column_kinds import ColumnKind, has_category_name, has_identifier_name
from bvdask.diagnosis.checks.leakage import is_recoded_target
from bvdask.diagnosis.checks.losses import MODEL_ROWS, compute_pair_losses, cross_validate_residuals
from bvdask.diagnosis.checks.records import Record, create_record
from bvdask.diagnosis.checks.sample import CheckSample

MIN_VALUE_COUNT = 100
MIN_NAMED_VALUE_COUNT = 20
MAX_ROWS_PER_VALUE = 50
"""A column with fewer values or larger groups is a category, unless named like an identifier."""
# Chosen by simulation, with benchmarks/data_checks.py.
MIN_GAIN = 0.05
MIN_UNNAMED_GAIN = 0.25
MIN_Z_SCORE = 4.5

_MAX_SCREENED_COLUMNS = 32
_MAX_SCREENED_CELLS = 2**21
_MAX_CANDIDATES = 3


def _find_many_valued(sample: CheckSample, is_named: NDArray[np.bool_]) -> list[int]:
    """The positions of the columns that may be identifiers, the likeliest first."""
    values = np.sort(sample.matrix.T, axis=1)  # NaN is last, and compares as False.
    value_counts = np.count_nonzero(values[:, 1:] > values[:, :-1], axis=1) + 1
    row_count = len(sample.y)
    # Only `coverage` of a value's other rows are in the sample.
    lag = max(round(MAX_ROWS_PER_VALUE * sample.coverage), 3)
    excess_rows = np.count_nonzero(values[:, lag:] == values[:, :-lag], axis=1)
    is_many_valued = (value_counts >= min(MIN_VALUE_COUNT, row_count / 8)) & (
        excess_rows < row_count / 4
    )
    is_fractional = (np.abs(values - np.rint(values)) > 0).any(axis=1)
    repeat_counts = np.count_nonzero(values[:, 1:] == values[:, :-1], axis=1)
    is_eligible = (
        (is_named | is_many_valued)
        & (value_counts >= MIN_NAMED_VALUE_COUNT)
        & (repeat_counts >= MIN_GAIN * sample.coverage * row_count / 2)
        & (sample.kinds != ColumnKind.TIME)
        & ~np.array([has_category_name(name) for name in sample.names], bool)
    )
    is_number = sample.kinds == ColumnKind.NUMBER
    order = np.lexsort((-value_counts, is_fractional, is_number, ~is_named))
    return order[is_eligible[order]].tolist()


def _select_repeats(
    sample: CheckSample, position: int, row_count: int, rng: np.random.Generator
) -> tuple[NDArray[np.int64], float]:
    """Rows of random values that occur in several groups, one for each value and group.

    They are sorted by value. The float estimates the fraction of such rows in the whole dataset.
    """
    frame = pd.DataFrame({"value": sample.matrix[:, position], "group": sample.groups})
    frame = frame.dropna().drop_duplicates()
    frame = frame[frame["value"].duplicated(keep=False)]
    fraction = min(len(frame) / len(sample.y) / sample.coverage, 1)
    frame = frame.sample(frac=1, random_state=rng)
    frame = frame[frame.groupby("value").cumcount() < MAX_ROWS_PER_VALUE]
    codes, distinct = pd.factorize(frame["value"])
    selected = np.argsort(rng.permutation(len(distinct))[codes], kind="stable")[:row_count]
    return frame.iloc[selected].sort_values("value", kind="stable").index.to_numpy(), fraction


def _screen_column(
    sample: CheckSample, position: int, is_ordinal: bool, rng: np.random.Generator
) -> float:
    """How much more alike the targets of equal values are than those of different values.

    An ordinal column is compared with adjacent values, so that a smooth effect scores 0.
    """
    rows, fraction = _select_repeats(sample, position, 10 * MODEL_ROWS, rng)
    is_equal = np.diff(sample.matrix[rows, position]) == 0
    if np.count_nonzero(~is_equal) < MIN_NAMED_VALUE_COUNT - 1:
        return 0
    losses = compute_pair_losses(sample.y[rows], np.arange(len(rows)))
    equal = losses[is_equal]
    if is_ordinal:
        different = losses[~is_equal]
    else:
        different = compute_pair_losses(sample.y[rows], rng.permutation(len(rows)))
    gain = different.mean() - equal.mean()
    variance = max(equal.var(), different.var()) * (1 / len(equal) + 1 / len(different))
    return gain * fraction if gain > MIN_Z_SCORE * np.sqrt(variance) else 0


def _measure_gain(
    sample: CheckSample, position: int, excluded: list[str], rng: np.random.Generator
) -> float:
    """The fraction of a grouped model's squared error that rows of the same value remove.

    The model does not receive the `excluded` columns.
    """
    rows, fraction = _select_repeats(sample, position, MODEL_ROWS, rng)
    codes = pd.factorize(sample.matrix[rows, position])[0]
    grouped = replace(sample.select_rows(rows), groups=codes)
    residuals = cross_validate_residuals(grouped.drop_columns(excluded), rng)
    totals = np.zeros((codes.max() + 1, residuals.shape[1]))
    np.add.at(totals, codes, residuals)
    others = (totals[codes] - residuals) / np.maximum(np.bincount(codes)[codes, None] - 1, 1)
    covariance = np.sum(residuals * others)
    if covariance <= 0:
        return 0
    return fraction * covariance**2 / np.sum(residuals**2) / np.sum(others**2)


def check_identifier(
    sample: CheckSample, leaks: list[str], rng: np.random.Generator
) -> tuple[Record, CheckSample]:
    """The record, and the sample grouped by the first identifier that was found.

    `leaks` names the columns that reveal the target, which would leave no error to measure.
    The record's `kept_columns` are numbers that may be features, such as each patient's height.
    """
    matrix = sample.matrix
    is_named = np.array([has_identifier_name(name) for name in sample.names], bool)
    is_ordinal = (sample.kinds == ColumnKind.NUMBER) & ~is_named
    min_gains = np.where(is_named, MIN_GAIN, MIN_UNNAMED_GAIN)
    screened_count = min(_MAX_SCREENED_COLUMNS, _MAX_SCREENED_CELLS // len(matrix))
    scores = {
        position: _screen_column(sample, position, is_ordinal[position], rng)
        for position in _find_many_valued(sample, is_named)[:screened_count]
    }
    candidates = [position for position, score in scores.items() if score >= MIN_GAIN]
    # Grouping by a copy of the target would test on classes that were never trained on.
    candidates = [position for position in candidates if not is_recoded_target(sample, position)]
    candidates.sort(key=lambda position: (not is_named[position], -scores[position]))
    gains: dict[str, float] = {}
    for position in candidates[:_MAX_CANDIDATES]:
        # A column that is constant within an identifier's groups needs no grouping of its own.
        if gains and _screen_column(sample, position, is_ordinal[position], rng) < MIN_GAIN:
            continue
        excluded = leaks if is_ordinal[position] else [*leaks, sample.names[position]]
        gain = _measure_gain(sample, position, excluded, rng)
        if gain >= min_gains[position]:
            if not gains:
                codes = pd.factorize(matrix[:, position])[0]
                sample = replace(sample, groups=np.where(codes < 0, -1 - sample.groups, codes))
            gains[sample.names[position]] = gain
    if not gains:
        detail = "No identifier links training rows to test rows with similar targets."
        return create_record("identifier", True, detail), sample
    detail = (
        f"Rows with the same value of {format_list(list(gains))} have similar targets and fall in "
        f"both training and test folds, which hides up to {max(gains.values()):.0%} of the error "
        "that a model makes on new values."
    )
    kept = [name for name in gains if is_ordinal[sample.names.index(name)]]
    return create_record("identifier", False, detail, list(gains)) | {"kept_columns": kept}, sample
