"""Reading rows of stored arrays, through an LRU cache of decoded chunks."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core.errors import DamagedChunkError
from bvdask.storage import StoredArray

CACHE_BYTES = 96 * 2**20
"""The capacity of each process's cache of decoded chunks."""

TEXT_OVERHEAD = 57
"""The bytes that a Python string and its pointer take, beyond the characters."""


class _ChunkCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[NDArray[Any], int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> NDArray[Any] | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, values: NDArray[Any]) -> None:
        size = values.nbytes
        if values.dtype == object:
            size = TEXT_OVERHEAD * values.size + sum(map(len, values.flat))
        with self._lock:
            if key not in self._entries:
                self._entries[key] = values, size
                self._bytes += size
            while self._bytes > CACHE_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]


_CHUNK_CACHE = _ChunkCache()


def read_chunk(array: StoredArray, index: int) -> NDArray[Any]:
    """Decode one chunk of rows, or raise `DamagedChunkError` with a remedy."""
    try:
        return array.read_chunk((index, 0)[: len(array.shape)])
    except DamagedChunkError as error:
        raise DamagedChunkError(
            f"{error}. Delete {array.group} and store the dataset again from its source."
        ) from None


@dataclass(frozen=True)
class RowReader:
    """An array that is chunked along its first dimension only. What it returns is read-only."""

    array: StoredArray
    fingerprint: str
    """Part of the cache key, since other data may later be stored at the same location."""

    def _load_chunk(self, index: int) -> NDArray[Any]:
        array = self.array
        key = (array.group.url, self.fingerprint, array.name, array.chunks, index)
        values = _CHUNK_CACHE.get(key)
        if values is None:
            values = read_chunk(array, index)
            if len(values) < array.chunks[0]:
                values = values.copy()  # Releases the padding.
            values.flags.writeable = False
            _CHUNK_CACHE.put(key, values)
        return values

    def read_range(self, start: int, stop: int) -> NDArray[Any]:
        step, stop = self.array.chunks[0], min(stop, self.array.shape[0])
        if start >= stop:
            return self._allocate(0)
        parts = [
            self._load_chunk(index)[max(start - index * step, 0) : stop - index * step]
            for index in range(start // step, -(-stop // step))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def gather_rows(self, selections: list[ChunkSelection], row_count: int) -> NDArray[Any]:
        if len(selections) == 1:
            return self._load_chunk(selections[0].chunk).take(selections[0].rows, axis=0)
        gathered = self._allocate(row_count)
        for selection in selections:
            selected = self._load_chunk(selection.chunk).take(selection.rows, axis=0)
            _view_rows_as_items(gathered)[selection.positions] = _view_rows_as_items(selected)
        return gathered

    def _allocate(self, row_count: int) -> NDArray[Any]:
        return np.empty((row_count, *self.array.shape[1:]), self.array.memory_dtype)


def _view_rows_as_items(values: NDArray[Any]) -> NDArray[Any]:
    """A view with one item per row, which NumPy scatters much faster than single values."""
    if values.ndim == 1 or values.dtype == object:
        return values
    return values.view(f"V{values.shape[1] * values.itemsize}")[:, 0]


class ChunkSelection(NamedTuple):
    """The rows to take from one chunk, and their positions in the result."""

    chunk: int
    rows: NDArray[np.int64]
    positions: NDArray[np.int64]


def group_rows_by_chunk(rows: NDArray[np.int64], chunk_rows: int) -> list[ChunkSelection]:
    """One selection for each chunk that holds any of `rows`; `chunk_rows` is a power of two."""
    if not len(rows):
        return []
    chunks = rows >> (chunk_rows.bit_length() - 1)
    # A stable sort of 16-bit keys is a radix sort.
    order = np.argsort(chunks.astype(np.min_scalar_type(chunks.max())), kind="stable")
    boundaries = np.flatnonzero(np.diff(chunks[order])) + 1
    return [
        ChunkSelection(int(chunks[positions[0]]), rows[positions] & (chunk_rows - 1), positions)
        for positions in np.split(order, boundaries)
    ]
