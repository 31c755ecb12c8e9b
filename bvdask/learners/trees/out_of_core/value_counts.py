"""Score a large node's features from exact (value, class) counts, merged by an external sort.

Each batch of rows writes a *run*: its counts, sorted by feature and value. A feature with few
values has short runs. One with many is merged a window at a time, so no column need fit in memory.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core.table import Layout, Table
from bvdask.learners.trees._large_nodes import (
    SCAN,
    VALUE_COUNT,
    accumulate_integer_counts,
    accumulate_value_counts,
    scan_value_counts,
    set_limits,
)
from bvdask.learners.trees._rank_encoding import as_read_only, index_values, wrap_matrix
from bvdask.learners.trees._structures import COLUMN, NO_SPLIT, EncodedData
from bvdask.learners.trees.ensemble import concatenate_records
from bvdask.learners.trees.out_of_core.chunks import Chunks, ChunkStore
from bvdask.learners.trees.runner import allocate_splitter

_BLOCKS_PER_WINDOW = 128
_MIN_BLOCK_LENGTH = 32
_TABLE_BLOCK = np.dtype([("first_value", "f8"), ("part", "i4"), ("start", "i4"), ("stop", "i4")])
_END_OF_FEATURE = np.array([(np.inf, 0.0, 0)], VALUE_COUNT)


class SortedRun(NamedTuple):
    name: str
    offsets: NDArray[np.int64]  # where each feature starts, then the length
    missing_counts: NDArray[np.int64]  # per feature, the rows that lack it
    missing_weights: NDArray[np.float64]  # (feature, class)


def _get_block_length(chunk_store: ChunkStore) -> int:
    """The items of a run or a value table that are read together."""
    return max(chunk_store.subtree_rows // _BLOCKS_PER_WINDOW, _MIN_BLOCK_LENGTH)


def wrap_no_rows(chunk_store: ChunkStore) -> EncodedData:
    """Return the sample's description, for kernels that read no row."""
    matrix = np.empty((0, len(chunk_store.columns)))
    return wrap_matrix(matrix, np.empty(0), chunk_store.n_classes, chunk_store.columns)


type _FeatureCounts = tuple[NDArray[Any], int]
"""Ascending counts, with inf for a missing value, and the number of rows that have that."""


def _sort_totals(distinct: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[Any]:
    counts, order = np.empty(totals.shape, VALUE_COUNT), distinct.argsort()
    counts["value"], counts["weight"] = distinct[order, None], totals[order]
    counts["label"] = np.arange(totals.shape[1])
    return counts.ravel()


def _count_by_hashing(X: Table, rows: Any, n_classes: int) -> Iterator[_FeatureCounts]:
    """Yield one count per value and class, or one per row if that is fewer."""
    index = index_values(X.matrix, np.zeros(len(X.layout.features), COLUMN), n_classes)
    for indices, (start, stop) in zip(index.ranks, pairwise(index.offsets), strict=True):
        distinct = index.distinct[start:stop]
        if len(distinct) * n_classes < len(rows):
            totals = np.zeros((len(distinct), n_classes))
            accumulate_value_counts(indices, rows.y, rows.weights, totals)
            counts = _sort_totals(distinct, totals)
        else:
            values, counts = distinct.take(indices), np.empty(len(rows), VALUE_COUNT)
            order = values.argsort()
            counts["value"], counts["weight"] = values.take(order), rows.weights.take(order)
            counts["label"] = rows.y.take(order)
        yield counts, index.counts[start:stop][distinct == np.inf].sum()


def _count_block(X: Table, rows: Any, n_classes: int) -> Iterator[_FeatureCounts]:
    """Count a table of one block. Short integers index their counts, which is 5 times faster."""
    ((storage, block),) = X.blocks.items()
    is_short = storage in ("int8", "uint8", "int16", "uint16")
    stored = range(block.min(), int(block.max()) + 1) if is_short else range(len(rows))
    if len(stored) * n_classes >= len(rows):
        yield from _count_by_hashing(X, rows, n_classes)
        return
    totals = np.zeros((block.shape[1], len(stored), n_classes + 1))
    accumulate_integer_counts(as_read_only(block), stored.start, rows.y, rows.weights, totals)
    grid = np.array(stored, storage)[:, None].repeat(block.shape[1], axis=1)
    for values, table in zip(Table(X.layout, {storage: grid}).matrix.T, totals, strict=True):
        present, missing = table[:, -1] > 0, np.isnan(values)
        distinct = np.where(missing, np.inf, values)[present]
        yield _sort_totals(distinct, table[present, :-1]), int(table[missing, -1].sum())


def write_sorted_run(chunk_store: ChunkStore, batch: Chunks, name: str) -> SortedRun:
    rows, layout, n_classes = (
        chunk_store.read_rows(batch),
        chunk_store.layout,
        chunk_store.n_classes,
    )
    if layout.sparse:
        features = _count_by_hashing(rows.X, rows, n_classes)
    else:
        blocks = {
            storage: _count_block(
                Table(Layout(tuple(layout.blocks[storage])), {storage: block}), rows, n_classes
            )
            for storage, block in rows.X.blocks.items()
        }
        features = (next(blocks[column.storage]) for column in layout.features)
    parts, missing_counts, missing_weights = [], [], []
    for counts, missing_count in features:
        observed, missing = np.split(counts, [counts["value"].searchsorted(np.inf)])
        parts.append(observed)
        missing_counts.append(missing_count)
        missing_weights.append(np.bincount(missing["label"], missing["weight"], n_classes))
    chunk_store.store.write(name, concatenate_records(parts))
    offsets = np.cumsum([0, *map(len, parts)])
    return SortedRun(name, offsets, np.array(missing_counts), np.array(missing_weights))


class _RunReader:
    """Reads consecutive features of a run, at least a block at a time."""

    def __init__(self, chunk_store: ChunkStore, run: SortedRun, first_feature: int) -> None:
        self._store, self._run = chunk_store.store, run
        self._block_length = _get_block_length(chunk_store)
        self._position = int(run.offsets[first_feature])
        self._loaded = np.empty(0, VALUE_COUNT)

    def peek(self, feature: int, length: int) -> tuple[NDArray[Any], bool]:
        """Return up to `length` next counts of the feature, and whether it has more."""
        feature_stop = int(self._run.offsets[feature + 1])
        stop, loaded_stop = (
            min(self._position + length, feature_stop),
            self._position + len(self._loaded),
        )
        if loaded_stop < stop:
            read_stop = min(stop + self._block_length, int(self._run.offsets[-1]))
            added = self._store.read_rows(self._run.name, loaded_stop, read_stop)
            self._loaded = concatenate_records([self._loaded, added])
        return self._loaded[: stop - self._position], stop < feature_stop

    def skip(self, length: int) -> None:
        self._position, self._loaded = self._position + length, self._loaded[length:]


def _merge_runs(readers: Sequence[_RunReader], feature: int, window: int) -> Iterator[NDArray[Any]]:
    """Yield the feature's counts in ascending order, about `window` at a time."""
    bound = -np.inf
    while bound < np.inf:
        heads = [reader.peek(feature, window // len(readers) + 1) for reader in readers]
        bound = min((head["value"][-1] for head, has_more in heads if has_more), default=np.inf)
        parts = [head[: head["value"].searchsorted(bound, "right")] for head, _ in heads]
        for reader, part in zip(readers, parts, strict=True):
            reader.skip(len(part))
        counts = concatenate_records(parts)
        yield counts.take(counts["value"].argsort(kind="stable"))


def score_features(
    chunk_store: ChunkStore,
    runs: Sequence[SortedRun],
    features: range,
    totals: NDArray[np.float64],
    row_count: int,
    min_leaf: float,
    writes_value_tables: bool,
) -> list[tuple[float, float, float]]:
    """Return each feature's gain, gain ratio and bound on its threshold.

    A *value table* is a numeric feature's sorted values in the whole sample, so the root's.
    """
    data, scores = wrap_no_rows(chunk_store), []
    splitter = allocate_splitter(data)
    splitter.totals[:] = totals
    readers = [_RunReader(chunk_store, run, features.start) for run in runs]
    for feature in features:
        scan = np.zeros(1, SCAN)
        scan["feature"], scan["min_leaf"], scan["bound"] = feature, min_leaf, np.inf
        scan["n_observed"] = row_count - sum(run.missing_counts[feature] for run in runs)
        if not scan["n_observed"][0]:
            scores.append((NO_SPLIT, 0.0, np.inf))
            continue
        splitter.observed[:] = totals - sum(run.missing_weights[feature] for run in runs)
        splitter.running_sums[:] = splitter.cut_weights[:] = 0
        writes_table = writes_value_tables and not data.columns["cardinality"][feature]
        blocks: list[NDArray[Any]] = []
        for counts in _merge_runs(readers, feature, chunk_store.subtree_rows):
            scan_value_counts(data, splitter, scan, counts)
            if writes_table:
                blocks.append(_write_table_part(chunk_store, feature, len(blocks), counts["value"]))
        scan_value_counts(data, splitter, scan, _END_OF_FEATURE)
        if writes_table:
            chunk_store.store.write(f"values-{feature}", concatenate_records(blocks))
        scores.append((splitter.gains[feature], splitter.ratios[feature], scan["bound"][0]))
    return scores


def _write_table_part(
    chunk_store: ChunkStore, feature: int, part: int, values: NDArray[np.float64]
) -> NDArray[Any]:
    """Store the next ascending values of a value table, and return their blocks."""
    distinct, step = values[np.diff(values, append=np.inf) > 0], _get_block_length(chunk_store)
    chunk_store.store.write(f"values-{feature}-{part}", distinct)
    edges = pairwise([*range(0, len(distinct), step), len(distinct)])
    return np.array([(distinct[start], part, start, stop) for start, stop in edges], _TABLE_BLOCK)


def resolve_thresholds(
    chunk_store: ChunkStore, nodes: NDArray[Any]
) -> dict[int, NDArray[np.int64]]:
    """Lower each numeric split's threshold from its bound to a value of the whole sample.

    Returns the indices of those splits, by feature.
    """
    splits, thresholds = np.flatnonzero(nodes["n_children"]), nodes["threshold"]
    features, indices_by_feature = nodes["feature"][splits], {}
    for feature in np.unique(features[chunk_store.columns["cardinality"][features] == 0]).tolist():
        indices = indices_by_feature[feature] = splits[features == feature]
        blocks = chunk_store.store.read(f"values-{feature}")
        positions = blocks["first_value"].searchsorted(thresholds[indices], "right") - 1
        for position in np.unique(positions):
            _, part, start, stop = blocks[position].item()
            values = chunk_store.store.read_rows(f"values-{feature}-{part}", start, stop)
            members = indices[positions == position]
            thresholds[members] = values[values.searchsorted(thresholds[members], "right") - 1]
        set_limits(chunk_store.columns, nodes, indices)
    return indices_by_feature
