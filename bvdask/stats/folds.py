"""Reads the folds of a cube selection, lazy or in memory, and passes them to an evaluator."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import batched, pairwise, product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bvdask.core.schema import NO_CODE, REGRESSION
from bvdask.stats.bins import N_RANDOM_BINS
from bvdask.stats.evaluators import Evaluator, ScoredRows, SumEvaluator
from bvdask.stats.selection import CubeSelection, arrange_dims
from bvdask.stats.sufficient_statistics import Array, restore_codes

_MAX_BATCH_BYTES = 2**25
"""What one read may hold, about a Dask block. A larger fold is held by itself."""
_BYTES_PER_ROW = 48  # The fields of `ScoredRows` other than the response.
_MERGE_WIDTH = 8

Series = tuple[int, ...]
"""The indices of a cell, then that of a run."""


class InstanceArrays(NamedTuple):
    """What is known of the rows without a model. Rows are the last axis."""

    label: Any
    fold: Any
    """Over (run, row)."""
    slice_code: Any
    weight: Any
    bins: Any

    def map_arrays(self, function: Callable[[Any], Any]) -> InstanceArrays:
        return InstanceArrays(*(None if values is None else function(values) for values in self))

    def find_counted(self) -> Array:
        """Return the mask of rows that are in a slice and have a weight."""
        is_counted = ~np.isnan(self.label)
        if self.slice_code is not None:
            is_counted &= self.slice_code >= 0
        return is_counted if self.weight is None else is_counted & (self.weight > 0)


def _select_rows(
    response: Array, arrays: InstanceArrays, run: int, fold: int | None, is_regression: bool
) -> ScoredRows:
    """Select the rows of one or every `fold`; `response` is over (row,) or (class, row)."""
    has_codes = response.ndim == 1 and not is_regression
    is_kept = response >= 0 if has_codes else ~np.isnan(np.atleast_2d(response)[0])
    is_kept &= arrays.fold[run] >= 0 if fold is None else arrays.fold[run] == fold
    rows = np.flatnonzero(is_kept & arrays.find_counted())
    kept = arrays._replace(fold=arrays.fold[run]).map_arrays(lambda values: values[rows])
    response = response.take(rows, axis=-1).T
    if response.ndim == 1:
        response = response.astype(np.intp if has_codes else float)
    return ScoredRows(
        label=kept.label.astype(float if is_regression else np.intp),
        response=response,
        fold=kept.fold.astype(np.intp),
        slice_code=np.zeros_like(rows) if kept.slice_code is None else kept.slice_code.astype(int),
        weight=kept.weight,
        bins=kept.bins,
    )


def _merge_each(merge: Callable[[Any], Any], *chunk_results: Sequence[Any]) -> list[Any]:
    return [merge(parts) for parts in zip(*chunk_results, strict=True)]


def _reduce_chunks(function: Any, merge: Any, arrays: Sequence[Any]) -> Any:
    """Apply `function` to each chunk of the rows of `arrays[0]`, and merge the lists it returns."""
    if isinstance(arrays[0], np.ndarray):
        return function(*arrays)
    import dask.array as da  # A cube in memory does without it.
    from dask import delayed

    chunks, columns = arrays[0].chunks[-1], []
    for array in arrays:
        if array is None:
            columns.append([None] * len(chunks))
        else:
            aligned = da.asarray(array).rechunk((*[-1] * (array.ndim - 1), chunks))
            columns.append(aligned.to_delayed(optimize_graph=False).ravel().tolist())
    parts = [
        delayed(function, name="score-chunk")(*blocks) for blocks in zip(*columns, strict=True)
    ]
    merge_parts = delayed(partial(_merge_each, merge), name="score-merge")
    while len(parts) > 1:
        parts = [merge_parts(*group) for group in batched(parts, _MERGE_WIDTH, strict=False)]
    return parts[0].compute()


def _iter_blocks(array: Any, is_requested: Array) -> Iterator[tuple[Any, list[Series], Array]]:
    """Yield each block of cells, the requested series' indices in it, and its first index."""
    shape = is_requested.shape
    chunks = [(length,) for length in shape]
    if not isinstance(array, np.ndarray):
        chunks[:-1] = array.chunks[: len(shape) - 1]
    for ranges in product(*(pairwise(np.cumsum((0, *lengths)).tolist()) for lengths in chunks)):
        index = tuple(slice(*ends) for ends in ranges)
        if series := list(map(tuple, np.argwhere(is_requested[index]).tolist())):
            yield array[index], series, np.array(ranges)[:, 0]


def _summarize_batch(
    evaluator: Evaluator, batch: Any, n_folds: int, is_regression: bool, block: Array, *arrays: Any
) -> list[Any]:
    instances = InstanceArrays(*arrays)
    return [
        evaluator.summarize(
            _select_rows(block[series], instances, series[-1], fold, is_regression), n_folds
        )
        for series, fold in batch
    ]


def _sum_bin_weights(n_slices: int, *arrays: Any) -> list[Array]:
    """Sum the tested rows' weights and squared weights over (slice, bin)."""
    instances = InstanceArrays(*arrays)
    rows = np.flatnonzero(instances.find_counted() & (instances.fold >= 0).any(axis=0))
    kept = instances._replace(fold=None).map_arrays(lambda values: values[rows])
    keys = kept.bins.astype(np.intp)
    if kept.slice_code is not None:
        keys += kept.slice_code.astype(np.intp) * N_RANDOM_BINS
    weight = np.ones(len(rows)) if kept.weight is None else kept.weight
    sums = [np.bincount(keys, weight**power, n_slices * N_RANDOM_BINS) for power in (1, 2)]
    return [values.reshape(n_slices, -1) for values in sums]


class FoldReader:
    """The test folds and training samples of a selection, which `slice_codes` may divide."""

    def __init__(self, selection: CubeSelection, slice_codes: Any = None) -> None:
        self._selection = selection
        self._variables = selection.cube.variables
        self._series_dims = (*selection.cell_dims, "run")
        self._is_regression = selection.task == REGRESSION
        prediction = arrange_dims(self._variables["prediction"], *self._series_dims, "instance")
        is_small = selection.n_instances * _BYTES_PER_ROW <= _MAX_BATCH_BYTES
        self._is_loaded = is_small or isinstance(prediction, np.ndarray)
        self._arrays = InstanceArrays(
            label=selection.get_instance_array("label"),
            fold=self._read_folds(prediction),
            slice_code=slice_codes,
            weight=selection.get_instance_array("sample_weight"),
            bins=selection.assign_jackknife_bins(
                None if self._is_loaded else prediction.chunks[-1]
            ),
        )
        if self._is_loaded:
            self._arrays = self._arrays.map_arrays(np.asarray)

    def _read_folds(self, prediction: Any) -> Any:
        if "test_fold" not in self._variables:  # Then each run is one fold.
            is_tested = ~np.isnan(prediction) if self._is_regression else prediction >= 0
            return is_tested.any(axis=tuple(range(prediction.ndim - 2))).astype(np.int8) - 1
        fold = self._variables["test_fold"]
        # `where` masks with NaN, and broadcasts along its mask's dimensions.
        if others := [dim for dim in fold.dims if dim not in ("run", "instance")]:
            fold = fold.fillna(NO_CODE).max(others)
        return restore_codes(arrange_dims(fold, "run", "instance"))

    @cached_property
    def _n_folds(self) -> int:
        return max(int(self._arrays.fold.max()) + 1, 1)

    def find_typical_label(self) -> float:
        return float(np.nan_to_num(np.asarray(self._arrays.label[:1]))[0])

    def sum_bin_weights(self, n_slices: int) -> list[Array]:
        """Return the tested instances' weights and squared weights, summed over (slice, bin)."""
        bins, others = self._arrays.bins, self._arrays[:-1]

        def sum_chunk(bins: Array, *others: Any) -> list[Array]:
            return _sum_bin_weights(n_slices, *others, bins)

        return _reduce_chunks(sum_chunk, sum, [bins, *others])

    def iter_test_scores(
        self, evaluator: Evaluator, response_name: str, is_requested: Array
    ) -> Iterator[tuple[Series, Array]]:
        """Yield the fold scores of each series that `is_requested`, some folds at a time."""
        responses = self._arrange_responses(response_name, "instance")
        n_folds, n_instances = self._n_folds, self._selection.n_instances
        folds: Sequence[int | None] = range(n_folds)
        series_bytes = responses.nbytes // is_requested.size + n_instances * _BYTES_PER_ROW
        item_bytes = series_bytes // n_folds
        if isinstance(evaluator, SumEvaluator):
            folds, item_bytes = [None], evaluator.count_bytes(n_folds)
        for block, all_series, offset in _iter_blocks(responses, is_requested):
            if self._is_loaded and block.nbytes <= _MAX_BATCH_BYTES:
                block = np.asarray(block)
            # A lazy block is read again for each batch, so a batch is as large as may be held.
            batch_size = 1 if isinstance(block, np.ndarray) else _MAX_BATCH_BYTES // item_bytes
            for batch in batched(product(all_series, folds), max(batch_size, 1), strict=False):
                summarize = partial(
                    _summarize_batch, evaluator, batch, n_folds, self._is_regression
                )
                summaries = _reduce_chunks(summarize, evaluator.merge, [block, *self._arrays])
                for series, _ in batch:
                    yield tuple(offset + series), evaluator.finish(summaries.pop(0))

    def _arrange_responses(self, name: str, row_dim: str, *dims: str) -> Any:
        variable = self._variables[name]
        class_dims = ["class_code"] * ("class_code" in variable.dims)
        return arrange_dims(variable, *self._series_dims, *dims, *class_dims, row_dim)

    @cached_property
    def _train_arrays(self) -> InstanceArrays | None:
        """Over (run, fold, train_row); a row that the selection lacks has the fold -1."""
        index = self._selection.cube.indexes.get("instance")
        variable = self._variables["train_instance"]
        if index is None or not index.is_unique or "instance" in variable.dims:
            return None
        instances = np.asarray(arrange_dims(variable, "run", "fold", "train_row"))
        positions = index.get_indexer(instances.ravel())
        distinct, inverse = np.unique(positions.clip(0), return_inverse=True)
        arrays = self._arrays._replace(fold=None, bins=None).map_arrays(
            lambda values: np.asarray(values[distinct])[inverse].reshape(instances.shape)
        )
        return arrays._replace(fold=np.where(positions.reshape(instances.shape) < 0, NO_CODE, 0))

    def iter_train_scores(
        self, evaluator: Evaluator, response_name: str, is_requested: Array
    ) -> Iterator[tuple[Series, Array]]:
        """Yield the score of each fit on the stored rows of its training sample."""
        name = f"train_{response_name}"
        if name not in self._variables or self._train_arrays is None:
            return
        responses = self._arrange_responses(name, "train_row", "fold")
        for block, all_series, offset in _iter_blocks(responses, is_requested):
            block = np.asarray(block)
            for series, fold in product(all_series, range(block.shape[is_requested.ndim])):
                arrays = self._train_arrays.map_arrays(itemgetter((series[-1], fold)))
                arrays = arrays._replace(fold=arrays.fold[None])
                rows = _select_rows(block[*series, fold], arrays, 0, None, self._is_regression)
                summary: Any = evaluator.summarize(rows, 1)
                yield tuple(offset + series), evaluator.finish(summary)
