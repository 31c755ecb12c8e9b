"""The check for rows that are repeated more often than independent draws explain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from bvdask.core.schema import TEXT
from bvdask.core.table import Sample, Table
from bvdask.diagnosis.checks.records import Record, create_record, get_column_names

MIN_COPY_FRACTION = 0.02
"""Fewer copies than this fraction of the rows lower the error by less than 2% of itself."""
# Chosen by simulation, with benchmarks/data_checks.py.
MIN_COPY_COUNT = 10
_RARE_FRACTION = 0.02


def hash_halves(table: Table, ignored: Sequence[int] = ()) -> NDArray[np.uint64]:
    """A (2, row) array: hashes of the even and of the odd columns, and of each half of a text.

    Their sum is a hash of the row without the columns at `ignored`.
    """
    layout = table.layout
    multipliers = hash_array(np.arange(1, len(layout.columns) + 1)) | np.uint64(1)
    multipliers[list(ignored)] = 0
    is_odd = np.arange(len(multipliers)) % 2 == 1
    weights = np.stack([multipliers * ~is_odd, multipliers * is_odd])
    if layout.sparse:
        matrix = table.sparse
        # A stored zero hashes to 0, as an absent one does.
        entries = hash_array(matrix.data.astype(np.float64)) * weights[:, matrix.indices]
        totals = np.cumulative_sum(entries, axis=1, include_initial=True)
        return np.diff(totals[:, matrix.indptr])
    storages = np.array([column.storage for column in layout.columns])
    halves = np.zeros((2, len(table)), np.uint64)
    for storage, block in table.blocks.items():
        if storage != TEXT:
            cells = hash_array(block.ravel()).reshape(block.shape)
            halves += weights[:, storages == storage] @ cells.T
            continue
        for texts, multiplier in zip(block.T, multipliers[storages == TEXT], strict=True):
            if multiplier:
                parts = [text[: len(text) // 2] for text in texts]
                parts += [text[len(text) // 2 :] for text in texts]
                cells = hash_array(np.array(parts, object), categorize=False)
                halves += cells.reshape(2, -1) * multiplier
    return halves


def _count_equal(keys: NDArray[Any]) -> NDArray[np.int64]:
    """For each key, the number of keys that equal it."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]


def _count_excess_copies(counts: NDArray[np.int64]) -> float:
    """A lower bound on the copies that no independent draws explain, from each row's count.

    Under independent draws from any distribution, the expected number f(k) of rows that occur k
    times is a Poisson mixture, so f(k)^2 <= f(k-1) f(k+1) (k+1)/k by Cauchy-Schwarz.
    """
    frequencies = np.append(np.bincount(counts), 0)
    k = np.arange(2, len(frequencies) - 1)
    # The square root of a count has a standard deviation of 1/2; each is moved by three.
    upper, lower = np.sqrt(frequencies) + 1.5, np.maximum(np.sqrt(frequencies) - 1.5, 0)
    excess = lower[k] ** 2 - upper[k - 1] * upper[k + 1] * np.sqrt((k + 1) / k)
    return float(np.maximum(excess, 0) @ (k - 1))


def _count_isolated_copies(halves: NDArray[np.uint64], counts: NDArray[np.int64]) -> int:
    """Copies of distinct rows that no other row matches in one half, less the partial matches.

    This finds resampling with replacement. Where rows are equal by chance, more of them are equal
    in only half of the columns.
    """
    excess = 0
    for half, other in halves, halves[::-1]:
        matches = _count_equal(half)
        is_rare = _count_equal(other) <= max(_RARE_FRACTION * len(counts), 1)
        copies = (counts - 1)[(matches == 1) & is_rare]
        # A few frequent rows, such as one of all zeros, recur in new data too.
        if np.count_nonzero(copies) >= MIN_COPY_COUNT:
            excess = max(excess, copies.sum() - copies.max() - np.count_nonzero(matches > 1))
    return int(excess)


def check_duplicates(
    sample: Sample, partition: NDArray[Any], ignored: Sequence[int], coverage: float
) -> tuple[Record, NDArray[np.int64]]:
    """The record, and the rows that remain without copies; all rows if repeats are natural.

    Rows with equal values of `partition` are always in the same fold. `ignored` has the indices
    of columns, such as row numbers, in which a copy may differ.
    """
    halves = hash_halves(sample.X, ignored)
    keys = halves.sum(axis=0) + hash_array(hash_array(sample.y))
    _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
    excess = max(
        _count_excess_copies(counts), _count_isolated_copies(halves[:, first_rows], counts)
    )
    # A copy's original is in the sample with probability `coverage`.
    threshold = max(MIN_COPY_FRACTION * coverage * len(keys), MIN_COPY_COUNT)
    if excess < threshold:
        detail = "No more rows are repeated than chance explains, or too few to matter."
        return create_record("duplicates", True, detail), np.arange(len(keys))
    crossing = len(np.unique(keys + hash_array(partition) * np.uint64(3))) - len(counts)
    if crossing < threshold:
        detail = "Copies of a row are never both trained and tested on, or too few to matter."
        return create_record("duplicates", True, detail), np.sort(first_rows)
    detail = (
        f"{len(keys) - len(counts):,} of {len(keys):,} {'sampled ' * (coverage < 1)}rows are "
        "copies of other rows, more than chance explains, so models are tested on rows that they "
        "were trained on."
    )
    ignored_names = get_column_names(sample.X.layout, ignored)
    record = create_record("duplicates", False, detail) | {"ignored_columns": ignored_names}
    return record, np.sort(first_rows)
