"""Assigning whole groups to folds, and drawing whole groups, with or without stratification."""

import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.sampling.permutation import RowIndices, shuffle_indices

Codes = NDArray[np.integer]


def assign_groups(
    groups: Codes, labels: Codes | None, cuts: list[int], stream: np.random.SeedSequence
) -> RowIndices:
    """Each group's part, where the parts should end after `cuts` rows, and the last at the end."""
    counts = np.bincount(groups)
    if len(counts) <= len(cuts):
        raise UserError(
            f"{len(counts)} groups are too few: this protocol needs {len(cuts) + 1}, so that no "
            "fold is empty. Lower folds or name a finer groups column."
        )
    order = shuffle_indices(len(counts), stream)
    if labels is None:
        return _cut_groups(counts, order, cuts)
    return _balance_classes(groups, labels, order, np.diff([0, *cuts, len(groups)]))


def _cut_groups(counts: RowIndices, order: RowIndices, cuts: list[int]) -> RowIndices:
    """Move `cuts` to the nearest boundaries of the shuffled groups."""
    ends = np.cumsum(counts[order])
    parts, last_group = np.zeros(len(counts), np.int64), -1
    for part, cut in enumerate(cuts):
        # Every part keeps at least one group, however uneven they are.
        allowed_ends = ends[last_group + 1 : len(ends) - (len(cuts) - part)]
        last_group += 1 + int(np.abs(allowed_ends - cut).argmin())
        parts[order[last_group + 1 :]] += 1
    return parts


def _balance_classes(
    groups: Codes, labels: Codes, order: RowIndices, part_sizes: RowIndices
) -> RowIndices:
    """As `StratifiedGroupKFold` does, put each group where it unbalances the classes least."""
    pair_groups, classes, counts = _count_pairs(groups, labels)
    shares = counts / np.bincount(labels)[classes]
    starts = np.searchsorted(pair_groups, np.arange(len(order) + 1))
    # Large groups go first, but only to within a factor of four, so that the runs differ.
    magnitudes = np.frexp(np.maximum.reduceat(shares, starts[:-1]))[1] // 2
    order = order[np.argsort(-magnitudes[order], kind="stable")]
    loads = np.zeros((len(part_sizes), labels.max() + 1))
    parts, empty_parts = np.empty(len(order), np.int64), set(range(len(part_sizes)))
    for index, group in enumerate(order):
        pairs = slice(starts[group], starts[group + 1])
        columns, added = classes[pairs], shares[pairs]
        # The increase in sum(loads² / part_sizes), which is least for proportional loads.
        costs = ((2 * loads[:, columns] + added) * added).sum(axis=1) / part_sizes
        part = int(costs.argmin())
        if len(order) - index == len(empty_parts):
            part = min(empty_parts)
        empty_parts.discard(part)
        loads[part, columns] += added
        parts[group] = part
    return parts


def find_majority_classes(groups: Codes, labels: Codes) -> RowIndices:
    """Each group's most frequent class."""
    pair_groups, classes, counts = _count_pairs(groups, labels)
    order = np.lexsort((-counts, pair_groups))
    return classes[order[np.searchsorted(pair_groups, np.arange(pair_groups[-1] + 1))]]


def _count_pairs(groups: Codes, labels: Codes) -> tuple[RowIndices, RowIndices, RowIndices]:
    """The (group, class) pairs that occur, ascending, and their counts."""
    class_count = int(labels.max()) + 1
    pairs, counts = np.unique(groups.astype(np.int64) * class_count + labels, return_counts=True)
    return pairs // class_count, pairs % class_count, counts
