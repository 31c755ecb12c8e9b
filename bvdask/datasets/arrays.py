"""Arrays and frames of any library, as a stream of batches of Arrow columns."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from bvdask.core.errors import UserError
from bvdask.datasets.coordinates import convert_to_coordinate
from bvdask.datasets.stream import (
    Stream,
    TableBatch,
    check_width,
    deduplicate_names,
    get_batch_size,
)

TARGET_NAMES = ("y", "target", "targets", "label", "labels", "class", "arr_1")
"""What marks the target among named arrays that have no order."""

type Partition = list[pa.Array | pa.ChunkedArray] | scipy.sparse.csr_matrix
"""Some rows: a list of columns, or a sparse matrix."""


def get_library(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def get_dask_meta(data: Any) -> Any:
    """An empty partition of a Dask collection; any other object itself."""
    return data._meta if get_library(data) == "dask" else data


def normalize_input(data: Any, argument: str) -> Any:
    """`data` as a frame, or an array with a row per instance, that `_iter_partitions` reads."""
    if isinstance(data, pa.Array | pa.ChunkedArray):
        data = _normalize_dictionary(data).to_pandas()
    if isinstance(data, pd.Categorical | pd.Index | pd.api.extensions.ExtensionArray):
        data = pd.Series(data)
    if hasattr(type(data), "to_frame") and get_library(data) in ("pandas", "polars", "dask"):
        return data.to_frame()
    if isinstance(data, pd.DataFrame) and all(map(_is_sparse_zero, data.dtypes)):
        return data.sparse.to_coo().tocsr() if data.shape[1] else data
    if get_column_labels(data) is not None or scipy.sparse.issparse(data):
        return data
    if isinstance(data, list | tuple) and data and np.array(data[0], object).ndim > 1:
        if len({np.shape(row) for row in data}) > 1:
            raise UserError(f"the rows of {argument} differ in shape. Pad or resize them.")
        data = np.asarray(data)
    if isinstance(data, list | tuple | range | dict):
        # NumPy would turn a list of numbers and strings into strings, and NaN into "nan".
        return pd.DataFrame(data)
    is_lazy = get_library(data) in ("dask", "xarray", "zarr") and hasattr(data, "dtype")
    if not (is_lazy or np.ma.isMaskedArray(data)):
        data = np.asarray(data)
    if getattr(data.dtype, "names", None):
        return pd.DataFrame(data[:])
    if not data.ndim or data.dtype.kind == "c":
        raise UserError(
            f"{argument} must be an array or a table of real numbers or text, but it has shape "
            f"{data.shape} and dtype {data.dtype}. Reshape it to one row per instance."
        )
    return data


def _is_sparse_zero(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0


def _is_sparse(data: Any) -> bool:
    return scipy.sparse.issparse(get_dask_meta(data))


def _get_width(data: Any) -> int:
    labels = get_column_labels(data)
    return math.prod(data.shape[1:]) if labels is None else len(labels)


def get_column_labels(data: Any) -> list[Any] | None:
    """A frame's column labels; None for an array."""
    if get_library(data) == "polars":
        return data.collect_schema().names()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.column_names
    return list(data.columns) if hasattr(type(data), "columns") else None


def get_pandas_dtypes(data: Any) -> list[Any]:
    """The dtypes of a pandas or Dask frame; none for anything else."""
    return list(data.dtypes) if isinstance(get_dask_meta(data), pd.DataFrame) else []


def _normalize_dictionary(column: Any) -> Any:
    """A dictionary column whose values are distinct, non-null and representable in JSON."""
    if not pa.types.is_dictionary(column.type) or not len(column):
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([_normalize_dictionary(c) for c in column.chunks if len(c)])
    values = column.dictionary
    if pa.types.is_floating(values.type):
        values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN to null.
    elif not (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        try:
            values = values.cast(pa.large_string())
        except pa.ArrowException:  # Lists, say, which the profiler refuses by the column's name.
            return values.take(column.indices)
    distinct = values.dictionary_encode()
    indices = distinct.indices.take(column.indices)
    return pa.DictionaryArray.from_arrays(indices, distinct.dictionary, ordered=column.type.ordered)


def _convert_column(values: Any) -> pa.Array:
    """A NumPy or pandas column as an Arrow array."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _convert_column(dtype.categories)
        if pa.types.is_temporal(categories.type) or isinstance(categories.type, pa.ExtensionType):
            categories = _convert_column(dtype.categories.astype(str))
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        codes = values.array.codes
        indices = pa.array(codes, mask=codes < 0)
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.SparseDtype):
        values = values.to_numpy()
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        values = values.astype(str)
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Mixed types, such as numbers with one string: the profiler names the offending row.
        return pa.array([None if pd.isna(value) is True else str(value) for value in values])


def _iter_sparse_partitions(data: Any) -> Iterator[Partition]:
    check_width(data.shape[1], sparse=True)
    matrix = data.tocsr()
    step = get_batch_size(1 + matrix.nnz // max(matrix.shape[0], 1))
    for start in range(0, matrix.shape[0], step):
        partition = scipy.sparse.csr_matrix(matrix[start : start + step], copy=True)
        partition.sum_duplicates()
        yield partition


def _iter_polars_partitions(data: Any) -> Iterator[Partition]:
    import polars as pl

    # Only an Enum declares its values; a Categorical's order depends on the process's history.
    query = data.lazy().with_columns(pl.col(pl.Categorical).cast(pl.String))
    query = query.with_columns(pl.col(pl.Int128).cast(pl.Decimal(38, 0)))  # Arrow lacks Int128.
    step = get_batch_size(len(query.collect_schema()))
    lazy = isinstance(data, pl.LazyFrame)
    frames = query.collect_batches(chunk_size=step) if lazy else query.collect().iter_slices(step)
    return (frame.to_arrow().columns for frame in frames)


def _iter_dask_blocks(data: Any) -> Iterator[Any]:
    is_frame = hasattr(data, "columns")
    for index in range(data.npartitions if is_frame else data.numblocks[0]):
        block = (data.partitions[index] if is_frame else data.blocks[index]).compute()
        for name, dtype in data.dtypes.items() if is_frame else ():
            if isinstance(dtype, pd.CategoricalDtype) and not data[name].cat.known:
                block = block.astype({name: block[name].dtype.categories.dtype})
        yield block


def _read_columns(data: Any, rows: slice) -> list[pa.Array]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data[rows].columns
    if isinstance(data, pd.DataFrame):
        return [_convert_column(values) for _, values in data.iloc[rows].items()]
    if hasattr(data, "read_columns"):  # A VariableTable.
        return [_convert_column(values) for values in data.read_columns(rows)]
    block = np.asanyarray(data[rows])
    return [_convert_column(values) for values in block.reshape(len(block), -1).T.copy()]


def _iter_partitions(data: Any) -> Iterator[Partition]:
    """The rows of `normalize_input`'s result, a bounded number at a time."""
    if get_library(data) == "dask":
        for block in _iter_dask_blocks(data):
            yield from _iter_partitions(block)
    elif get_library(data) == "polars":
        yield from _iter_polars_partitions(data)
    elif scipy.sparse.issparse(data):
        yield from _iter_sparse_partitions(data)
    else:
        step = get_batch_size(_get_width(data))
        for start in range(0, data.shape[0], step):
            yield list(map(_normalize_dictionary, _read_columns(data, slice(start, start + step))))


class _AlignedColumn:
    """A column such as y, given apart from X, re-batched to match X's partitions."""

    def __init__(self, data: Any, argument: str) -> None:
        self._partitions, self._argument = _iter_partitions(data), argument
        self._buffer = pa.table({})

    def _fill_buffer(self, row_count: int) -> bool:
        while len(self._buffer) < row_count and (columns := next(self._partitions, None)):
            tables = [self._buffer, pa.table(columns, [self._argument])]
            self._buffer = pa.concat_tables(tables, promote_options="permissive")
        return len(self._buffer) >= row_count

    def take_rows(self, row_count: int) -> pa.ChunkedArray:
        if not self._fill_buffer(row_count):
            raise UserError(f"{self._argument} has fewer rows than X. Give one for each row of X.")
        rows, self._buffer = self._buffer[:row_count], self._buffer[row_count:]
        return rows[0]

    def check_exhausted(self) -> None:
        if self._fill_buffer(1):
            raise UserError(f"{self._argument} has more rows than X. Give one for each row of X.")


def _normalize_column(data: Any, argument: str) -> Any:
    data = normalize_input(data, argument)
    if (width := _get_width(data)) > 1:
        raise UserError(
            f"{argument} has {width} columns, but a study takes one. "
            "Pick a column, or turn one-hot rows into labels with argmax."
        )
    return data.toarray() if _is_sparse(data) else data


def _get_feature_names(X: Any) -> list[str]:
    if _is_sparse(X):
        return []
    if (labels := get_column_labels(X)) is not None:
        return deduplicate_names(labels)
    check_width(_get_width(X))
    return [f"x{index}" for index in range(_get_width(X))]


def _get_numpy_dtype(data: Any) -> np.dtype | None:
    dtype = getattr(data, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biufUO" else None


def _iter_feature_partitions(X: Any, index: pd.Index | None) -> Iterator[tuple[Partition, Any]]:
    """Each partition, with its part of `index` or of a Dask frame's index, if there is one."""
    is_dask = get_library(X) == "dask"
    for block in _iter_dask_blocks(X) if is_dask else [X]:
        remaining = block.index if is_dask and isinstance(block, pd.DataFrame) else index
        for partition in _iter_partitions(block):
            labels, row_count = None, _count_rows(partition)
            if remaining is not None:
                labels, remaining = remaining[:row_count], remaining[row_count:]
            if row_count:
                yield partition, None if labels is None else convert_to_coordinate(labels)


def _count_rows(partition: Partition) -> int:
    return len(partition[0]) if isinstance(partition, list) else partition.shape[0]


def create_memory_stream(
    X: Any, y: Any = None, target: str | None = None, auxiliary: Mapping[str, Any] | None = None
) -> Stream:
    """X's columns, then y if it is given apart, then the `auxiliary` columns, such as groups."""
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    X = normalize_input(X, "X")
    extra = [] if y is None else [("y", _normalize_column(y, "y"))]
    auxiliary = {key: _normalize_column(data, key) for key, data in (auxiliary or {}).items()}
    features, labels = _get_feature_names(X), get_column_labels(X)
    if not (features or _is_sparse(X)) or (y is None and not features):
        raise UserError("X has no columns to learn from, or is sparse and comes without y.")
    y_label = (get_column_labels(extra[0][1]) or [None])[0] if extra else None
    target = target or (y_label if isinstance(y_label, str) and y_label else "target")
    names = deduplicate_names([*features, *([target] if extra else []), *auxiliary])
    auxiliary_names = dict(zip(auxiliary, names[len(names) - len(auxiliary) :], strict=True))

    def iter_batches() -> Iterator[TableBatch]:
        aligned = [_AlignedColumn(data, key) for key, data in (*extra, *auxiliary.items())]
        for partition, frame_index in _iter_feature_partitions(X, index):
            dense, sparse = (partition, None) if isinstance(partition, list) else ([], partition)
            columns = [*dense, *(column.take_rows(_count_rows(partition)) for column in aligned)]
            yield TableBatch(pa.table(columns, names), sparse, frame_index=frame_index)
        for column in aligned:
            column.check_exhausted()

    dtypes = dict(zip(features, get_pandas_dtypes(X), strict=False))
    for key, data in auxiliary.items():
        dtypes.update((auxiliary_names[key], dtype) for dtype in get_pandas_dtypes(data))
    return Stream(
        names,
        iter_batches,
        named=bool(labels) and all(isinstance(label, str) for label in labels or ()),
        unnamed=X.coordinates if hasattr(type(X), "coordinates") else [],
        dtypes={name: str(getattr(dtype, "subtype", dtype)) for name, dtype in dtypes.items()},
        target=None if y is None else names[len(features)],
        from_file=False,
        auxiliary=auxiliary_names,
        row_shape=tuple(X.shape[1:]) if labels is None and X.ndim > 2 else (),
        array_dtype=_get_numpy_dtype(X) if labels is None else None,
        target_dtype=_get_numpy_dtype(y),
    )
