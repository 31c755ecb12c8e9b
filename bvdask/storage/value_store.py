"""Temporary named values that the tasks of one fit share, uncompressed and without checksums."""

import math
import pickle
from collections.abc import Buffer
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, Self

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from bvdask.storage.directory import Directory

_MARKER = "STORE"
"""An object store has no empty directories."""


class _ArrayHeader(NamedTuple):
    """Precedes an array's bytes in C order. Any other value is a pickle alone."""

    dtype: np.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class ValueStore:
    """The `Store` of `core.family`: one file for each value, in a directory that exists."""

    directory: Directory

    @classmethod
    def create(cls, directory: Directory) -> Self:
        directory.write(_MARKER, b"")
        return cls(directory)

    def write(self, name: str, value: Any) -> None:
        if not self.directory.exists():  # A task that outlives its fit must leave no file.
            raise FileNotFoundError(f"the spill directory {self.directory} has been deleted")
        buffers: list[Buffer] = []
        if type(value) is np.ndarray and not value.dtype.hasobject:
            buffers.append(pickle.dumps(_ArrayHeader(value.dtype, value.shape)))
            buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            cloudpickle.dump(value, SimpleNamespace(write=buffers.append))  # Copies no array.
        self.directory.write(name, buffers)

    def read(self, name: str) -> Any:
        with self.directory.open_file(name) as file:
            value = pickle.load(file)
            return _read_array(file, *value) if isinstance(value, _ArrayHeader) else value

    def read_rows(self, name: str, start: int, stop: int) -> NDArray[Any]:
        with self.directory.open_file(name) as file:
            dtype, (row_count, *row_shape) = pickle.load(file)
            rows = range(row_count)[start:stop]
            file.seek(file.tell() + rows.start * math.prod(row_shape) * dtype.itemsize)
            return _read_array(file, dtype, (len(rows), *row_shape))

    def remove(self, *names: str) -> None:
        for name in names:
            self.directory.remove(name)


def _read_array(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> NDArray[Any]:
    array = np.empty(shape, dtype)
    if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:  # type: ignore[attr-defined]
        raise OSError(f"a spill file is truncated: expected an array of {array.nbytes:,} bytes")
    return array
