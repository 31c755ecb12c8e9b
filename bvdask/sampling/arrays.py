"""A dataset's training samples and test folds as lazy Dask arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.sampling.permutation import RowIndices
from bvdask.sampling.protocols import Protocol
from bvdask.sampling.splits import Split
from bvdask.sampling.train_sizes import resolve_train_sizes

if TYPE_CHECKING:
    from bvdask.datasets import Dataset

_BLOCK_VALUES = 2**23


def training_sample(
    dataset: Dataset,
    run: int,
    fold: int,
    size: int,
    *,
    seed: int = 0,
    protocol: Protocol | None = None,
) -> tuple[da.Array, da.Array]:
    """The rows that a study's fits see, in the order that they see them.

    Returns
    -------
    X : dask.array.Array of shape (size, features)
        float64, with categorical values as codes and NaN for missing values.
    y : dask.array.Array of shape (size,)
        Codes into `dataset.classes`, or the targets of a regression.
    """
    split = _create_split(dataset, protocol, seed, run, fold)
    resolve_train_sizes(split.pool_size, dataset.name, [size])
    ranges = _list_block_ranges(dataset, size)
    select_rows = partial(_select_training_rows, fold)
    return _create_lazy_arrays(
        dataset, split, select_rows, ranges, [stop - start for start, stop in ranges]
    )


def holdout(
    dataset: Dataset, run: int, fold: int, *, seed: int = 0, protocol: Protocol | None = None
) -> tuple[da.Array, da.Array]:
    """The rows that a fold tests, in the dataset's order; see `training_sample` for the form."""
    split = _create_split(dataset, protocol, seed, run, fold)
    ranges = _list_block_ranges(dataset, dataset.n_rows)
    select_rows = partial(_select_test_rows, fold)
    return _create_lazy_arrays(
        dataset, split, select_rows, ranges, [len(select_rows(split, *span)) for span in ranges]
    )


def _create_split(
    dataset: Dataset, protocol: Protocol | None, seed: int, run: int, fold: int
) -> Split:
    protocol = protocol or Protocol(grouped=dataset.has_groups)
    if not 0 <= fold < protocol.folds:
        raise UserError(f"fold must be from 0 to {protocol.folds - 1}, not {fold}")
    return protocol.split_dataset(dataset, seed, run)


def _list_block_ranges(dataset: Dataset, stop: int) -> list[tuple[int, int]]:
    step = max(_BLOCK_VALUES // len(dataset.layout.features), 1)
    return list(pairwise([*range(0, stop, step), stop]))


def _select_training_rows(fold: int, split: Split, start: int, stop: int) -> RowIndices:
    return split.get_sample_rows(fold, stop, start)


def _select_test_rows(fold: int, split: Split, start: int, stop: int) -> RowIndices:
    return start + np.flatnonzero(split.get_test_folds(start, stop) == fold)


def _read_rows(dataset: Dataset, rows: RowIndices) -> tuple[NDArray[Any], NDArray[Any]]:
    sample = dataset.take(rows)
    return sample.X.matrix, sample.y


def _create_lazy_arrays(
    dataset: Dataset,
    split: Split,
    select_rows: Callable[[Split, int, int], RowIndices],
    ranges: list[tuple[int, int]],
    lengths: list[int],
) -> tuple[da.Array, da.Array]:
    shared_split, shared_dataset = (dask.delayed(each, traverse=False) for each in (split, dataset))
    width, label_dtype = len(dataset.layout.features), dataset.read_labels(0, 1).dtype
    features, labels = [], []
    for span, length in zip(ranges, lengths, strict=True):
        X, y = dask.delayed(_read_rows, nout=2)(
            shared_dataset, dask.delayed(select_rows)(shared_split, *span)
        )
        features.append(da.from_delayed(X, (length, width), np.float64))
        labels.append(da.from_delayed(y, (length,), label_dtype))
    return da.concatenate(features), da.concatenate(labels)
