"""Datasets from arrays and frames."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from bvdask.core.errors import UserError
from bvdask.core.table import CATEGORY_PREFIX, Container
from bvdask.datasets import arrays
from bvdask.datasets.build import build_dataset
from bvdask.datasets.dataset import Dataset
from bvdask.datasets.source import Source, sanitize_name
from bvdask.datasets.stream import Stream, deduplicate_names
from bvdask.storage import Directory
from bvdask.storage.scratch import scratch_directory


def _resolve_column_names(columns: Any, names: list[str]) -> tuple[str, ...]:
    """Columns given by label, or else by position from 0, as names."""
    resolved = []
    column: Any
    for column in [columns] if isinstance(columns, str | Integral) else columns:
        if not isinstance(column, str) and str(column) not in names:
            if not hasattr(column, "__index__") or not -len(names) <= column < len(names):
                raise UserError(f"there is no column {column!r} among the {len(names)} of X.")
            column = names[column]
        resolved.append(str(column))
    return tuple(resolved)


def _get_container(X: Any) -> Container:
    X = arrays.get_dask_meta(X)
    if isinstance(X, scipy.sparse.sparray):
        return "sparse_array"
    dtype = getattr(X, "dtype", None)
    if isinstance(X, dict) or hasattr(type(X), "columns") or getattr(dtype, "names", None):
        return "frame"
    if isinstance(X, list | tuple | range):
        return "frame" if isinstance(X[0], dict) else "array" if np.ndim(X[0]) else "series"
    if arrays.get_library(X) in ("pandas", "polars", "pyarrow"):
        return "series"
    return "vector" if np.ndim(X) == 1 else "array"


def _format_dtype(dtype: Any) -> str | None:
    """A string from which pandas can restore a column of this dtype, if there is one."""
    if isinstance(dtype, pd.CategoricalDtype):
        value_dtype = dtype.categories.dtype
        return CATEGORY_PREFIX + str(value_dtype) if _is_parsable(value_dtype) else "category"
    if isinstance(dtype, pd.IntervalDtype):
        return "str"
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return "category"
    return str(dtype) if _is_parsable(dtype) else None


def _is_parsable(dtype: Any) -> bool:
    try:
        return pd.api.types.pandas_dtype(str(dtype)) == dtype
    except TypeError, NotImplementedError:
        return False


def _simplify_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_simplify_label, label))
    label = label.item() if isinstance(label, np.number) else label
    return label if isinstance(label, int | float | None) else str(label)


def _record_input_types(
    dataset: Dataset, stream: Stream, X: Any, y: Any, source: Source
) -> Dataset:
    """Add what `Table.to_user_format` and `Sample.decode_target` need to restore X and y."""
    layout, table = (
        replace(dataset.layout, container=_get_container(X)),
        arrays.normalize_input(X, "X"),
    )
    if (labels := arrays.get_column_labels(table)) is not None:
        names = deduplicate_names(labels)
        labels_by_name = dict(zip(names, map(_simplify_label, labels), strict=True))
        dtypes = dict(zip(names, arrays.get_pandas_dtypes(table), strict=False))
        for name, dtype in list(dtypes.items()):
            if name in source.numeric or (name in source.nominal and dtype.kind in "mM"):
                del dtypes[name]  # The user asked for another type.
            elif name not in stream.dtypes:
                del dtypes[name]  # The test data needs a wider type.
        columns = tuple(
            replace(column, input_dtype=_format_dtype(dtypes[column.name]))
            if column.name in dtypes
            else column
            for column in layout.columns
        )
        kept_labels = tuple(labels_by_name[column.name] for column in columns)
        is_renamed = kept_labels != tuple(column.name for column in columns)
        layout = replace(layout, columns=columns, column_labels=kept_labels if is_renamed else ())
    else:
        is_restorable = _is_restorable(stream.array_dtype, dataset, source)
        layout = replace(layout, array_dtype=str(stream.array_dtype) if is_restorable else None)
    target_dtype, kinds = dataset.target_dtype, "iuf" if dataset.classes is None else "biufU"
    if stream.target_dtype is not None and stream.target_dtype.kind in kinds:
        target_dtype = str(stream.target_dtype)
    is_series = isinstance(arrays.get_dask_meta(y), pd.Series)
    return replace(dataset, layout=layout, target_dtype=target_dtype, target_is_series=is_series)


def _is_restorable(dtype: np.dtype | None, dataset: Dataset, source: Source) -> bool:
    """Whether `dtype` holds the array's values as they were read: a masked integer's it cannot."""
    if dtype is None:
        return False
    if dtype.kind in "fO" or dataset.layout.sparse:
        return True
    has_missing = any(column.has_missing for column in dataset.layout.columns)
    return dtype.kind in "biuU" and not (has_missing or source.numeric)


def _convert_table(X: Any) -> Any:
    if arrays.get_library(X) == "xarray" and hasattr(X, "data_vars"):
        from bvdask.datasets.zarr_source import convert_xarray  # Imports fsspec.

        return convert_xarray(X)
    return X


def _find_index_level(X: Any, name: Any) -> Any:
    """The level of a frame's index that `name` refers to; None if it is a column or unknown."""
    frame = arrays.get_dask_meta(X)
    if not isinstance(frame, pd.DataFrame | pd.Series) or not isinstance(name, str):
        return None
    if name in map(str, getattr(frame, "columns", ())):
        return None
    if frame.index.nlevels == 1:
        return X.index if name in (frame.index.name, "index") else None
    return X.index.get_level_values(name) if name in frame.index.names else None


def _list_slices(slices: Any) -> list[tuple[Any, Any]]:
    """Each slice's name, with its column or array."""
    if isinstance(slices, Mapping):
        return list(slices.items())
    columns = [slices] if isinstance(slices, str | Integral) else [] if slices is None else slices
    if not all(isinstance(column, str | Integral) for column in columns):
        raise UserError("slices must name columns, or be a dict of arrays such as {'age': ages}.")
    return [(column, column) for column in columns]


def _collect_auxiliary(X: Any, options: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Among options' values, each array by its option's name and each index level by its own."""
    auxiliary = {}
    for option, value in options:
        if not isinstance(value, str | Integral | None):
            if str(option) in auxiliary:
                raise UserError(f"slices has the name {option!r}, which is an option's. Rename it.")
            auxiliary[str(option)] = value
        elif (level := _find_index_level(X, value)) is not None:
            auxiliary[str(value)] = level
    return auxiliary


def _create_test_stream(test_data: Any, source: Source) -> Stream:
    parts = test_data if isinstance(test_data, tuple | list) else (test_data, None)
    if len(parts) not in (2, 3):
        raise UserError(
            "test_data must be (X_test, y_test), (X_test, y_test, sample_weight_test), a frame or "
            f"a path, but it has {len(parts):,} items."
        )
    X, y, weights = (*parts, None)[:3]
    columns = [(name, name) for name in sorted(source.auxiliary_columns)]
    auxiliary = _collect_auxiliary(X, [*columns, ("sample_weight", weights)])
    y = None if isinstance(y, str) else y
    return arrays.create_memory_stream(_convert_table(X), y, auxiliary=auxiliary)


@contextmanager
def open_test_stream(test_data: Any, source: Source) -> Iterator[Stream | None]:
    """The rows of `from_memory`'s `test_data`. A path is read with the options of `source`."""
    if isinstance(test_data, str | os.PathLike):
        test_data = replace(source, location=os.fspath(test_data))
    if isinstance(test_data, Source):
        from bvdask.datasets.file_source import FileSource  # Imports fsspec.

        with scratch_directory() as scratch:
            yield FileSource(test_data, scratch).read()[0]
    else:
        yield None if test_data is None else _create_test_stream(test_data, source)


def from_memory(
    X: Any,
    y: Any,
    destination: str | os.PathLike[str] | Directory,
    *,
    name: str = "data",
    target: str | None = None,
    groups: Any = None,
    nominal: Sequence[str | int] = (),
    numeric: Sequence[str | int] = (),
    drop: Sequence[str | int] = (),
    task: str = "classification",
    sample_weight: Any = None,
    time_column: Any = None,
    slices: Sequence[str | int] | Mapping[str, Any] = (),
    test_data: Any = None,
) -> Dataset:
    """Store arrays or frames as a dataset. Rows are matched by position, never by index.

    Parameters
    ----------
    X
        A NumPy, SciPy sparse, Dask, Zarr or xarray array; a pandas, Polars, Arrow or Dask frame;
        or an xarray Dataset whose variables share one dimension. An array may have more than two
        dimensions, of which the first is the row.
    y
        One label per row; or the name of X's column that holds them; or None, to use `target`.
    destination
        An empty directory or fsspec URL.
    name
        What to call the dataset.
    target
        The column of X to predict if `y` is None (the last by default), and otherwise y's name.
    groups
        One value per row, or a column's name. Rows with equal values stay together.
    nominal, numeric, drop
        Columns by name, or by position from 0. A `category` column is nominal already.
    task
        "classification" or "regression".
    sample_weight
        One non-negative weight per row, or the name of a column, which is then not a feature.
    time_column
        One date or number per row, or the name of a column or of a frame's index ("index" names
        any single-level index). A column stays a feature unless `drop` names it.
    slices
        Columns or index levels that the cube keeps as coordinates, or a dict of arrays by name.
    test_data
        A fixed test set: ``(X_test, y_test)``, ``(X_test, y_test, sample_weight_test)``, a frame
        that includes the target, a path or a `Source`. Its rows follow the training rows.

    Examples
    --------
    >>> import tempfile, pandas as pd
    >>> X = pd.DataFrame({"age": [31, None, 58], "region": ["NA", "EU", "NA"]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     from_memory(X, ["yes", "no", "no"], directory).read(0, 3).matrix.tolist()
    [[31.0, 1.0], [nan, 0.0], [58.0, 1.0]]
    """
    if isinstance(y, str):
        y, target = None, y
    options = {"groups": groups, "sample_weight": sample_weight, "time_column": time_column}
    slice_items = _list_slices(slices)
    auxiliary = _collect_auxiliary(X, [*options.items(), *slice_items])
    X = _convert_table(X)
    stream = arrays.create_memory_stream(X, y, target, auxiliary)
    features = stream.names[: len(stream.names) - (y is not None) - len(auxiliary)]

    def resolve_column(option: Any, value: Any) -> Any:
        if not isinstance(value, str | Integral):
            return None if value is None else stream.auxiliary[str(option)]
        return _resolve_column_names(value, features)[0]

    source = Source(
        "memory",
        name=sanitize_name(name),
        target=stream.target or target,
        drop=_resolve_column_names(drop, features),
        nominal=_resolve_column_names(nominal, features),
        numeric=_resolve_column_names(numeric, features),
        task=task,
        slices=tuple(resolve_column(*item) for item in slice_items),
        **{option: resolve_column(option, value) for option, value in options.items()},
    )
    y_name, used = getattr(y, "name", None), {*features} - {*source.drop, *stream.unnamed}
    if stream.named and isinstance(y_name, str) and y_name in used:
        raise UserError(
            f"X still has the column {y_name!r} that y is named after, so models would see the "
            "answer (data leakage). Drop it from X, or rename y if they differ."
        )
    annotate = partial(_record_input_types, X=X, y=y, source=source)
    with open_test_stream(test_data, replace(source, target=target)) as test_stream:
        directory = Directory.from_location(destination)
        return build_dataset(stream, source, directory, test_stream, annotate)
