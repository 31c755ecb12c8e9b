"""Parquet, through Arrow."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from bvdask.datasets.coordinates import convert_to_coordinate
from bvdask.datasets.files import SourceFile
from bvdask.datasets.source import Source
from bvdask.datasets.stream import (
    Stream,
    TableBatch,
    check_width,
    deduplicate_names,
    get_batch_size,
)


def _parse_partition_keys(file: SourceFile) -> dict[str, str | None]:
    """The columns that Hive-style directory names, such as year=2024/, hold instead of the file."""
    pairs = re.findall(r"([^/=]+)=([^/]*)", file.subdirectories)
    return {
        key: None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs
    }


def _choose_int96_unit(file: SourceFile) -> str:
    """Arrow's default of nanoseconds, unless a date such as 9999-12-31 would overflow it."""
    with pa.parquet.ParquetFile(file.path, coerce_int96_timestamp_unit="ms") as parquet:
        paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
        for batch in parquet.iter_batches(columns=paths) if paths else ():
            try:
                for column in batch.columns:
                    if pa.types.is_timestamp(column.type):
                        column.cast(pa.timestamp("ns"))
            except pa.ArrowInvalid:
                return "us"
    return "ns"


def _decode_column(column: pa.Array, pandas_dtype: Any) -> pa.Array:
    if isinstance(pandas_dtype, pd.PeriodDtype | pd.IntervalDtype):
        return pa.array(pd.Series(pandas_dtype.__from_arrow__(column)).astype(str))
    # Unless it is ordered or a pandas category, a dictionary is only compression.
    if (
        pa.types.is_dictionary(column.type)
        and not column.type.ordered
        and pandas_dtype != "category"
    ):
        return column.dictionary_decode()
    return column


def _read_index(descriptors: list[Any], table: pa.Table, start: int) -> NDArray[Any] | None:
    """The saved index of the rows from `start`. pandas describes a range, and stores any other."""
    match descriptors:
        case [] | [{"start": 0, "step": 1}]:
            return None
        case [{"start": first, "step": step}]:
            return first + step * np.arange(start, start + len(table))
    levels = [table[name].to_pandas() for name in descriptors]
    return convert_to_coordinate(pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0])


def read(file: SourceFile, source: Source) -> Stream:
    schema = pa.parquet.read_schema(file.path)
    check_width(len(schema))
    stored = deduplicate_names(schema.names)
    metadata = schema.pandas_metadata or {}
    index_descriptors = metadata.get("index_columns", [])
    index_columns = [name for name in index_descriptors if isinstance(name, str)]
    partitions = {
        key: text for key, text in _parse_partition_keys(file).items() if key not in stored
    }
    # Without pandas' metadata, its dtypes would ignore that integers and booleans have nulls.
    empty = schema.empty_table().to_pandas() if metadata else pd.DataFrame()
    dtypes = {
        str(name): str(dtype)
        for name, dtype in empty.dtypes.items()
        if not str(dtype).startswith(("object", "interval"))  # pandas cannot parse an interval.
    }
    pandas_dtypes = empty.reset_index(allow_duplicates=True).rename(columns=str).dtypes.to_dict()
    text_columns = {
        column["name"]
        for column in metadata.get("columns", ())
        if column["pandas_type"] in ("unicode", "object", "categorical")
    }

    def iter_batches() -> Iterator[TableBatch]:
        unit, start = _choose_int96_unit(file), 0
        with pa.parquet.ParquetFile(
            file.path, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit=unit
        ) as parquet:
            for batch in parquet.iter_batches(get_batch_size(len(schema))):
                columns = {
                    key: pa.repeat(pa.scalar(text, pa.string()), len(batch))
                    for key, text in partitions.items()
                }
                for name, column in zip(stored, batch.columns, strict=True):
                    columns[name] = _decode_column(column, pandas_dtypes.get(name))
                table = pa.table(columns)
                yield TableBatch(table, frame_index=_read_index(index_descriptors, table, start))
                start += len(table)

    # pandas writes its index last, where it would be taken for the target.
    names = [*index_columns, *partitions, *(name for name in stored if name not in index_columns)]
    unnamed = [name for name in index_columns if name.startswith("__")]
    untyped = frozenset(partitions) - text_columns
    return Stream(names, iter_batches, untyped=untyped, dtypes=dtypes, unnamed=unnamed)
