"""The bounded sample of a dataset on which the checks run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from bvdask.core.table import MISSING_TEXT, Layout, Sample, Table
from bvdask.datasets import Dataset
from bvdask.datasets.derivation import select_column
from bvdask.diagnosis.checks.column_kinds import (
    ColumnKind,
    classify_numbers,
    has_iso_dates,
    is_serial_number,
)
from bvdask.diagnosis.checks.records import get_column_names

MAX_ROWS = 2**18
MAX_CELLS = 2**23
MAX_SPARSE_COLUMNS = 500
_INSPECTED_STRINGS = 50
MAX_CHUNKS = 32
"""A chunk is decoded whole, so this bounds the time to read the sample."""


def draw_sample(dataset: Dataset, rng: np.random.Generator) -> Sample:
    """Random rows of random chunks, in row order; all rows of a small dataset."""
    layout, step = dataset.layout, dataset.chunk_rows
    row_cells = max(layout.stored_row_bytes // 8, 1 if layout.sparse else len(layout.columns))
    chunk_count = -(-dataset.n_rows // step)
    chunks = np.sort(rng.choice(chunk_count, min(chunk_count, MAX_CHUNKS), replace=False))
    available = int(np.minimum(dataset.n_rows - chunks * step, step).sum())
    row_count = min(available, MAX_ROWS, MAX_CELLS // row_cells)
    offsets = np.sort(rng.choice(available, row_count, replace=False, shuffle=False))
    return dataset.take(chunks[offsets // step] * step + offsets % step)


def decode_column(table: Table, index: int) -> NDArray[np.float64]:
    """One column as numbers, NaN where missing. Text is hashed, so only equality is meaningful."""
    if table.layout.sparse:
        return table.sparse[:, [index]].toarray()[:, 0].astype(np.float64)
    column, selected = table.layout.columns[index], select_column(table, index)
    if column.kind != "text":
        return selected.matrix[:, 0]
    stored = selected.blocks[column.storage][:, 0]
    if is_serial_number(column):
        return stored.astype(np.float64)
    is_missing = (stored == "") | (stored == np.array(MISSING_TEXT, object))
    return np.where(is_missing, np.nan, hash_array(stored, categorize=False) >> 11)


def decode_times(table: Table, index: int) -> NDArray[np.float64]:
    """A column of times as numbers in the same order, NaN where missing."""
    column = table.layout.columns[index]
    if column.kind == "numeric" or is_serial_number(column):
        return decode_column(table, index)
    strings = select_column(table, index).frame().iloc[:, 0].astype("str")
    dates = pd.to_datetime(strings, format="ISO8601", errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _read_column(
    table: Table, index: int, values: NDArray[np.float64]
) -> tuple[NDArray[np.float64], ColumnKind]:
    """The kind of a dense table's column, and its decoded `values` unless they stand for dates."""
    column = table.layout.columns[index]
    if column.kind == "numeric" or is_serial_number(column):
        return values, classify_numbers(column.name, values, column.dtype.startswith("datetime"))
    strings = column.categories or select_column(table, index).blocks[column.storage][:, 0]
    if has_iso_dates(strings[:_INSPECTED_STRINGS]):
        values = decode_times(table, index)
        return values, classify_numbers(column.name, values, is_date=True)
    return values, ColumnKind.TEXT if column.kind == "text" else ColumnKind.CATEGORY


@dataclass(frozen=True)
class CheckSample:
    """Sampled rows in row order, as a matrix of the columns that a check may still examine."""

    layout: Layout
    matrix: NDArray[np.float64]
    indices: NDArray[np.int64]
    """The index in `layout` of each column of `matrix`."""
    kinds: NDArray[np.int64]
    """The `ColumnKind` of each column of `matrix`."""
    y: NDArray[Any]
    """Integer class codes, or float targets."""
    groups: NDArray[np.int64]
    """Rows of one group are always in the same fold. Without groups, each row has its own."""
    coverage: float
    """The fraction of the dataset's rows that was drawn."""

    @classmethod
    def from_sample(cls, sample: Sample, coverage: float) -> Self:
        table, layout = sample.X, sample.X.layout
        if layout.sparse:
            counts = np.bincount(table.sparse.indices, minlength=len(layout.columns))
            column_count = min(MAX_SPARSE_COLUMNS, MAX_CELLS // len(sample))
            indices = np.sort(np.argsort(-counts, kind="stable")[:column_count])
            values = table.sparse[:, indices].T.astype(np.float64).toarray(order="C")
            columns = [(each, classify_numbers("", each, is_date=False)) for each in values]
        else:
            indices = np.arange(len(layout.columns))
            features = iter(np.ascontiguousarray(table.matrix.T))
            decoded = (
                decode_column(table, index) if column.kind == "text" else next(features)
                for index, column in enumerate(layout.columns)
            )
            columns = [_read_column(table, *each) for each in enumerate(decoded)]
        matrix = np.array([values for values, _ in columns]).T
        matrix[np.isinf(matrix)] = np.nan
        kinds = np.array([kind for _, kind in columns])
        groups = np.arange(len(sample)) if sample.groups is None else sample.groups
        return cls(layout, matrix, indices, kinds, sample.y, groups, coverage)

    @property
    def is_regression(self) -> bool:
        return self.y.dtype.kind == "f"

    @cached_property
    def names(self) -> list[str]:
        return get_column_names(self.layout, self.indices.tolist())

    def find_columns(self, *kinds: ColumnKind) -> list[int]:
        """The positions in `matrix` of the columns of these kinds."""
        return np.flatnonzero(np.isin(self.kinds, kinds)).tolist()

    def select_rows(self, rows: NDArray[Any]) -> Self:
        return replace(self, matrix=self.matrix[rows], y=self.y[rows], groups=self.groups[rows])

    def drop_columns(self, names: list[str]) -> Self:
        if not names:
            return self
        is_kept = ~np.isin(self.names, names)
        indices, kinds = self.indices[is_kept], self.kinds[is_kept]
        return replace(self, matrix=self.matrix[:, is_kept], indices=indices, kinds=kinds)

    def draw_rows(self, row_count: int, rng: np.random.Generator) -> Self:
        """At most `row_count` rows in random order, with classes as balanced as they can be."""
        keys = rng.exponential(size=len(self.y))
        if not self.is_regression:
            keys *= np.bincount(self.y)[self.y]
        return self.select_rows(rng.permutation(np.argsort(keys)[:row_count]))
