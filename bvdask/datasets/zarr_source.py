"""A user's Zarr store or xarray Dataset as a table, read a batch of rows at a time.

Rows run along the dimension that all variables share, or the first axis if dimensions have no
names. A 1-D variable is a column, and a 2-D variable is a column for each index of its other
dimension. Coordinates are left out unless an option names them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.datasets.arrays import TARGET_NAMES, create_memory_stream
from bvdask.datasets.files import translate_access_errors
from bvdask.datasets.formatting import format_list
from bvdask.datasets.source import Source
from bvdask.datasets.stream import Stream, TableBatch, check_width
from bvdask.storage import Directory


class VariableTable(NamedTuple):
    """Lazily indexed arrays of one or two dimensions, whose first axis is the row."""

    variables: list[Any]
    columns: list[str]
    coordinates: list[str]
    named: bool
    """Whether the user named every column."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.variables[0].shape[0], len(self.columns)

    def read_columns(self, rows: slice) -> list[NDArray[Any]]:
        blocks = (np.asarray(variable[rows]) for variable in self.variables)
        return [column for block in blocks for column in block.reshape(len(block), -1).T.copy()]


def _raise_shape_error(problem: str, variables: Mapping[Any, Any]) -> NoReturn:
    shapes = [f"{name} {dict(getattr(v, 'sizes', {})) or v.shape}" for name, v in variables.items()]
    raise UserError(
        f"{problem}. The variables are: {format_list(shapes) or 'none'}. Leave some out with "
        "--drop (in Python, drop_vars), or stack them to (row) or (row, column)."
    )


def _create_table(
    variables: dict[str, Any], coordinates: dict[str, Any], labels: Mapping[str, Any]
) -> VariableTable:
    lengths = {variable.shape[:1] for variable in variables.values()}
    if len(lengths) != 1 or any(variable.ndim not in (1, 2) for variable in variables.values()):
        _raise_shape_error(
            "a table needs variables of one or two dimensions and equal length", variables
        )
    columns, named = [], True
    for name, variable in variables.items():
        if variable.ndim == 1:
            columns.append(name)
        elif name in labels:
            columns += map(str, labels[name])
        else:
            check_width(variable.shape[1])
            columns, named = columns + [f"{name}_{i}" for i in range(variable.shape[1])], False
    arrays = [*variables.values(), *coordinates.values()]
    return VariableTable(arrays, [*columns, *coordinates], [*coordinates], named)


def convert_xarray(dataset: Any) -> VariableTable:
    """The table that an `xarray.Dataset` holds."""
    variables = {str(name): array.variable for name, array in dataset.data_vars.items()}
    shared = [d for d in dataset.dims if all(d in v.dims for v in variables.values())]
    if len(variables) == 1:
        shared = list(*(variable.dims[:1] for variable in variables.values()))
    if len(shared) != 1 or not variables:
        _raise_shape_error(
            "rows must run along exactly one dimension that all variables share", variables
        )
    variables = {name: variable.transpose(*shared, ...) for name, variable in variables.items()}
    coordinates = {str(n): c.variable for n, c in dataset.coords.items() if c.dims == (*shared,)}
    labels = {
        name: dataset[variable.dims[1]].values
        for name, variable in variables.items()
        if variable.ndim == 2 and variable.dims[1] in dataset.coords
    }
    return _create_table(variables, coordinates, labels)


def _open_table(directory: Directory, drop: Sequence[str]) -> tuple[VariableTable, set[str]]:
    """The store's table, and the variables of `drop` that were left out of it."""
    import xarray as xr
    import zarr

    node = zarr.open(directory.url, mode="r")
    arrays = dict(sorted(node.arrays())) if isinstance(node, zarr.Group) else {"x": node}
    if isinstance(node, zarr.Group) and all(
        getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
        for array in arrays.values()
        if array.ndim
    ):  # xarray decodes dates, scale factors and missing values.
        dataset = xr.open_zarr(
            directory.url, consolidated=False, chunks=None, create_default_indexes=False
        )
        kept = sorted(str(name) for name in dataset.data_vars if name not in drop)
        return convert_xarray(dataset[kept]), {*drop} & {*dataset.data_vars}
    variables = {name: array for name, array in arrays.items() if name not in drop}
    return _create_table(variables, {}, {}), {*drop} & {*arrays}


def read_zarr_store(source: Source) -> tuple[Stream, Source]:
    """The store's rows, and `source` without the dropped variables. They go in order of name."""
    directory = Directory.from_location(source.location)
    translate_errors = partial(translate_access_errors, directory.url, "read", "It may be damaged.")
    drop = [name for name in source.drop if name not in source.auxiliary_columns]
    with translate_errors():
        table, dropped = _open_table(directory, drop)
    targets = [name for name in table.columns if name.lower() in TARGET_NAMES]
    is_one_matrix = len(table.variables) - len(table.coordinates) == 1
    if not (source.target or len(targets) == 1 or is_one_matrix):
        raise UserError(
            f"{directory} has no last column, since a store's variables have no order. "
            f"Name one of {format_list(table.columns)} with --target."
        )
    memory_stream = create_memory_stream(table)

    def iter_batches() -> Iterator[TableBatch]:
        with translate_errors():
            yield from memory_stream.batches()

    stream = replace(
        memory_stream,
        batches=iter_batches,
        named=table.named,
        target=targets[0] if len(targets) == 1 else None,
        from_file=table.named,
        notes=[f"dropped: {format_list(sorted(dropped))}"] if dropped else [],
    )
    return stream, replace(source, drop=tuple(name for name in source.drop if name not in dropped))
