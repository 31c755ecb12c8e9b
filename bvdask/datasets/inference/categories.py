"""Dictionary encoding of a categorical column that arrives in batches."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bvdask.core.schema import get_code_dtype
from bvdask.datasets.inference.numbers import NumericBatch
from bvdask.datasets.stream import RowLocator


class CategoricalBatch(NamedTuple):
    """One batch of a column, as codes into its own values. A null value is missing."""

    values: pa.Array
    codes: NDArray[Any]

    @classmethod
    def from_array(cls, column: pa.Array) -> CategoricalBatch:
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        values = encoded.dictionary
        if pa.types.is_string(values.type) or pa.types.is_string_view(values.type):
            values = values.cast(pa.large_string())
        codes = encoded.indices
        if codes.null_count:
            codes = codes.cast(pa.int32()).fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return cls(values, codes.to_numpy().astype(get_code_dtype(len(values))))

    def filter(self, keep: NDArray[np.bool_]) -> CategoricalBatch:
        return CategoricalBatch(self.values, self.codes[keep])

    def get_row_mask(self, value_mask: pa.Array) -> NDArray[np.bool_]:
        """Expand a mask over `values` to a mask over the rows."""
        return value_mask.fill_null(False).to_numpy(zero_copy_only=False)[self.codes]

    def describe_first(self, value_mask: pa.Array, rows: RowLocator) -> str:
        """The first row whose value is in `value_mask`, for a message; empty if there is none."""
        if not (row_mask := self.get_row_mask(value_mask)).any():
            return ""
        index = row_mask.argmax()
        return f"{rows.describe_row(index)} has {self.values[self.codes[index]].as_py()[:60]!r}"

    @property
    def missing(self) -> NDArray[np.bool_] | None:
        return self.get_row_mask(self.values.is_null()) if self.values.null_count else None

    def decode_text(self, missing_text: str) -> NDArray[np.object_]:
        values = self.values.cast(pa.large_string()).fill_null(missing_text)
        return values.to_numpy(zero_copy_only=False)[self.codes]


class DistinctValues:
    """Values in order of first occurrence. Merges are amortized, so the total cost is linear."""

    def __init__(self) -> None:
        self._parts: list[pa.Array] = []
        self.min_count = 0

    def add(self, values: pa.Array) -> None:
        self._parts.append(values.drop_null())
        if sum(map(len, self._parts)) >= 2 * self.min_count:
            self.merge()

    def merge(self) -> pa.Array:
        parts = [part for part in self._parts if len(part)]
        if len({part.type for part in parts}) > 1:
            numeric = all(pa.types.is_primitive(part.type) for part in parts)
            parts = [part.cast(pa.float64() if numeric else pa.large_string()) for part in parts]
        merged = pc.unique(pa.concat_arrays(parts)) if parts else pa.array([], pa.large_string())
        self._parts, self.min_count = [merged], len(merged)
        return merged


class Codebook:
    """A column's final categories, and the code of each value that was seen.

    Parameters
    ----------
    seen, parsed_values
        The distinct values, and the category of each: "1" and "1.0" may both be 1.
    is_declared
        Whether to keep their order, rather than sort them.
    """

    def __init__(self, seen: pa.Array, parsed_values: pa.Array, is_declared: bool) -> None:
        unique = pc.unique(parsed_values)
        self.categories = unique if is_declared else unique.sort()
        self._seen = seen
        codes = pc.index_in(parsed_values, self.categories).to_numpy()
        self._codes = np.append(codes, -1).astype(get_code_dtype(len(self.categories)))

    def encode(self, batch: CategoricalBatch | NumericBatch) -> NDArray[Any]:
        if isinstance(batch, NumericBatch):  # Every value of the batch is missing.
            return np.full(len(batch.values), -1)
        indices = pc.index_in(batch.values.cast(self._seen.type), self._seen)
        return self._codes[indices.fill_null(-1).to_numpy()][batch.codes]
