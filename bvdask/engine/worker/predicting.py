"""Predicting the test folds in batches of rows, and writing the responses to the cube's chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core import schema
from bvdask.core.ranges import split_range
from bvdask.core.table import Table
from bvdask.engine.job import FitGroup
from bvdask.engine.worker.state import JobState

Buffers = dict[tuple[FitGroup, str], NDArray[Any]]
"""By group and variable, the chunks being filled: (algorithm, [class,] row)."""


class ResponsePart(NamedTuple):
    """One fold's values of a variable, for some rows of a batch or some of the probes."""

    group: FitGroup
    fold: int
    name: str
    indices: NDArray[np.int64]
    values: NDArray[Any]
    """(algorithm, [class,] index)"""


type PartSource = Callable[[range], Iterable[ResponsePart]]
"""Gives the parts of all folds for a batch."""


def predict_and_store(state: JobState) -> None:
    """One pass over the dataset, in which all of a job's models predict."""
    probe_parts: list[ResponsePart] = []
    store_responses(state, get_predicted_rows(state), _create_predictor(state, probe_parts))
    store_probe_responses(state, probe_parts)
    for fold in range(state.split.folds):
        store_train_responses(state, fold)


def predict_first_batch(state: JobState) -> dict[FitGroup, NDArray[Any]]:
    """The models get the very calls that `predict_and_store` makes, in case batches matter."""
    return collect_first_batch(state, _create_predictor(state, []))


def _create_predictor(state: JobState, probe_parts: list[ResponsePart]) -> PartSource:
    probes = state.resampling.get_probe_instances()
    return partial(predict_batch, state, range(state.split.folds), probes, probe_parts)


def list_chunk_rows(state: JobState) -> list[int]:
    arrays = state.job.result_arrays.values()
    return [array.chunks[-1] for array in arrays if array.dims[-1] == "instance"]


def get_batch_rows(state: JobState) -> int:
    """No batch straddles two chunks: both are powers of two, or else the whole dataset."""
    return min(state.resampling.batch_rows, *list_chunk_rows(state))


def split_into_batches(state: JobState, rows: range) -> list[range]:
    return split_range(rows, get_batch_rows(state))


def get_predicted_rows(state: JobState) -> range:
    rows = range(state.resampling.dataset.n_rows)
    return rows[: get_batch_rows(state)] if state.job.is_refit else rows


def store_responses(state: JobState, rows: range, get_parts: PartSource) -> None:
    """Write the chunks of `rows`, which starts and stops at the edges of chunks."""
    buffers: Buffers = {}
    for batch in split_into_batches(state, rows):
        if not state.get_active_groups():
            return
        _fill_buffers(state, buffers, "instance", get_parts(batch), batch.start)
        full_chunks = {
            name: batch.start // array.chunks[-1]
            for name, array in state.job.result_arrays.items()
            if array.dims[-1] == "instance"
            and (batch.stop == rows.stop or not batch.stop % array.chunks[-1])
        }
        _write_buffers(state, buffers, full_chunks)


def store_probe_responses(state: JobState, parts: Iterable[ResponsePart]) -> None:
    buffers: Buffers = {}
    _fill_buffers(state, buffers, "probe", parts)
    _write_buffers(state, buffers, {name: 0 for _, name in buffers})


def collect_first_batch(state: JobState, get_parts: PartSource) -> dict[FitGroup, NDArray[Any]]:
    batch = get_predicted_rows(state)
    buffers: Buffers = {}
    _fill_buffers(state, buffers, "instance", get_parts(batch))
    groups = state.get_active_groups()
    return {group: buffers[group, schema.PREDICTION][:, : batch.stop] for group in groups}


def _fill_buffers(
    state: JobState, buffers: Buffers, row_dim: str, parts: Iterable[ResponsePart], start: int = 0
) -> None:
    _allocate_buffers(state, buffers, row_dim)
    for group, fold, name, indices, values in parts:
        if group not in state.failures:
            with state.measure_seconds(group, fold):
                buffer = buffers[group, name]
                _scatter(buffer[..., start % buffer.shape[-1] :], indices, values)


def _allocate_buffers(state: JobState, buffers: Buffers, row_dim: str) -> None:
    for group in state.get_active_groups():
        for name in schema.list_result_variables(group.outputs):
            array = state.job.result_arrays[name]
            if array.dims[-1] == row_dim and (group, name) not in buffers:
                cell_shape = array.chunks[-1 - ("class_code" in array.dims) :]
                shape = (len(group.algorithm_indices), *cell_shape)
                buffers[group, name] = np.full(shape, array.fill, array.dtype)


def _write_buffers(
    state: JobState, buffers: Buffers, row_chunks: dict[str, int], *fold: int
) -> None:
    """Write and drop the buffers of the variables in `row_chunks`, which has each one's index."""
    if row_chunks:
        state.job.lease.confirm()
    for group, name in [key for key in buffers if key[1] in row_chunks]:
        array, buffer = state.job.result_arrays[name], buffers.pop((group, name))
        if group not in state.failures and array.shape[-1]:
            index = (*fold, *[0] * ("class_code" in array.dims), row_chunks[name])
            with state.measure_seconds(group, fold=0):
                for cell, values in zip(group.list_cells(state.job.run), buffer, strict=True):
                    array.write_chunk(cell + index, values)


def _compute_responses(
    state: JobState, group: FitGroup, fold: int, table: Table
) -> dict[str, NDArray[Any]]:
    """Each response as (algorithm, [class,] row), in its stored dtype."""
    models, names = state.models[group, fold], group.outputs - {schema.TRAIN}
    if names:
        by_name = models.predict_responses(table, names)
    else:
        by_name = {schema.PREDICTION: models.predict(table)}
    if schema.PROBABILITY in names:
        by_name[schema.PROBABILITY] = _narrow_probabilities(by_name[schema.PROBABILITY])
    responses = {}
    for name in schema.PREDICTION, *names:
        array = state.job.result_arrays[name]
        class_shape = array.chunks[len(schema.CELL) : -1]
        values = np.empty((len(group.algorithm_indices), *class_shape, len(table)), array.dtype)
        values.swapaxes(1, -1)[:] = by_name[name]
        responses[name] = values
    return responses


def _narrow_probabilities(values: NDArray[Any]) -> NDArray[np.float32]:
    """Convert to float32 without the ties of underflow, which would change a ranking metric.

    Probabilities below float32's normal range are spread over its subnormals by their logarithm.
    Only an exact 1 becomes 1; the other classes' probabilities rank those just below it.
    """
    narrowed, limits = values.astype(np.float32), np.finfo(np.float32)
    is_tiny = (values < limits.smallest_normal) & (values > 0)
    lowest, highest = np.log([np.finfo(float).smallest_subnormal, float(limits.smallest_normal)])
    fractions = (np.log(values[is_tiny].astype(float)) - lowest) / (highest - lowest)
    narrowed[is_tiny] = fractions * limits.smallest_normal + limits.smallest_subnormal
    narrowed[(narrowed == 1) & (values < 1)] = 1 - limits.epsneg
    return narrowed


def predict_batch(
    state: JobState,
    folds: Sequence[int],
    probes: NDArray[np.int64],
    probe_parts: list[ResponsePart],
    rows: range,
) -> Iterator[ResponsePart]:
    """Yield the responses for the rows that `folds` test. The probes' go to `probe_parts`."""
    start, stop = rows.start, rows.stop
    split, test_fold = state.split, state.resampling.get_test_folds(state.split, start, stop)
    if (test_fold == schema.NO_CODE).all():
        return
    batch = state.resampling.dataset.read(start, stop)
    probe_indices = np.arange(*np.searchsorted(probes, [start, stop]))
    probe_folds = test_fold[probes[probe_indices] - start]
    for fold in folds:
        tested = np.flatnonzero(test_fold == fold)
        crossed = probe_indices[probe_folds == (fold - 1) % split.folds]
        # One table for both, so that a model is called once and its input converted once.
        with_probes = batch[np.concatenate([tested, probes[crossed] - start])]
        without_probes = with_probes[: len(tested)] if len(crossed) else with_probes
        for group in state.get_active_groups():
            is_paired = group.size <= split.paired_size
            table = with_probes if is_paired else without_probes
            if not len(table):
                continue
            responses = {}
            with state.record_fit(group, fold):
                responses = _compute_responses(state, group, fold, table)
            for name, values in responses.items():
                yield ResponsePart(group, fold, name, tested, values)
                cross_name = f"cross_{name}"
                if is_paired and len(crossed) and cross_name in state.job.result_arrays:
                    # A copy, since a view would keep the batch's values in memory.
                    cross_values = values[..., len(tested) :].copy()
                    probe_parts.append(ResponsePart(group, fold, cross_name, crossed, cross_values))


def _scatter(buffer: NDArray[Any], rows: NDArray[np.int64], values: NDArray[Any]) -> None:
    """`buffer[..., rows] = values[..., :len(rows)]`, but by vectors, which is much faster."""
    for index in np.ndindex(buffer.shape[:-1]):
        buffer[index][rows] = values[index][: len(rows)]


def store_train_responses(state: JobState, fold: int) -> None:
    groups = [group for group in state.get_active_groups() if schema.TRAIN in group.outputs]
    if not groups:
        return
    row_count = min(groups[-1].size, state.job.result_arrays["train_prediction"].shape[-1])
    table = state.resampling.dataset.take(state.split.get_sample_rows(fold, row_count)).X
    buffers: Buffers = {}
    _allocate_buffers(state, buffers, "train_row")
    for group in groups:
        with state.record_fit(group, fold):
            for name, values in _compute_responses(state, group, fold, table[: group.size]).items():
                buffers[group, f"train_{name}"][..., : values.shape[-1]] = values
    _write_buffers(state, buffers, {name: 0 for _, name in buffers}, fold)
