"""The record of each cell: its status, the reason for it, and the cost of its fits."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core import schema
from bvdask.core.errors import DamagedChunkError
from bvdask.cube.manifest import OUTPUT_FLAGS, STATUS_VARIABLES
from bvdask.storage import StoredArray

_REMOTE_READER_THREADS = 16

_Chunk = tuple[StoredArray, tuple[int, ...]]


class CellIndex(NamedTuple):
    """A cell's stored indices along run, algorithm and size."""

    run: int
    algorithm: int
    size: int


class CellStatusStore:
    """Held in memory by the study's client, its only writer, and saved by whole chunks."""

    def __init__(self, arrays: Mapping[str, StoredArray]) -> None:
        self.arrays = arrays
        self.values = {
            name: np.full(arrays[name].shape, arrays[name].fill, arrays[name].memory_dtype)
            for name in STATUS_VARIABLES
            if name in arrays
        }
        self._dirty_blocks = set(np.ndindex(arrays["status"].chunk_counts))

    @property
    def status(self) -> NDArray[Any]:
        return self.values["status"]

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirty_blocks)

    def load(self, stored: Mapping[str, StoredArray]) -> list[str]:
        """Read what the `stored` arrays hold, which are fewer or smaller before an extension.

        Returns a message for each damaged block, whose cells stay pending.
        """
        damage = []
        for block in np.ndindex(stored["status"].chunk_counts):
            chunks = [chunk for chunk in self._list_status_chunks(block) if chunk[0].name in stored]
            chunks.reverse()  # Status first, since a study may be writing.
            try:
                contents = [array.read_chunk(index) for array, index in chunks]
            except DamagedChunkError as error:
                damage.append(str(error))
                continue
            if len(chunks) == len(self.values):
                self._dirty_blocks.remove(block)
            for (array, index), values in zip(chunks, contents, strict=True):
                self.values[array.name][array.get_chunk_region(index)] = values
        return damage

    def reset_damaged_cells(self) -> list[str]:
        """Make done cells with unreadable results pending, and return a message for each."""

        def find_damage(cell: CellIndex) -> str | None:
            chunks = self.list_result_chunks(cell, self.get_outputs(cell))
            messages = (array.find_damage(index) for array, index in chunks)
            return next(filter(None, messages), None)

        done = [CellIndex(*index) for index in np.argwhere(self.status == schema.DONE).tolist()]
        with ThreadPoolExecutor(_REMOTE_READER_THREADS) as pool:
            # Threads hide an object store's latency; on a disk they only cost time.
            mapper = map if self.arrays["status"].group.is_local else pool.map
            damage = dict(zip(done, mapper(find_damage, done), strict=True))
        for cell in filter(damage.get, done):
            self.record(cell, schema.PENDING)
        return list(filter(None, damage.values()))

    def record(
        self,
        cell: CellIndex,
        status: str,
        reason: str = "",
        fit_seconds: Sequence[float] | float = np.nan,
        model_size: Sequence[float] | float = np.nan,
        outputs: Collection[str] = (),
    ) -> None:
        """Set a cell's status, and if it is done, each fold's cost and its optional outputs."""
        previous = self.status[cell], self.values["reason"][cell]
        if status != schema.DONE and previous == (status, reason):
            return
        self.status[cell], self.values["reason"][cell] = status, reason
        for output, flag in OUTPUT_FLAGS.items():
            if flag in self.values:
                self.values[flag][cell] = output in outputs
        self.values["fit_seconds"][cell.run, :, cell.algorithm, cell.size] = fit_seconds
        self.values["model_size"][cell.run, :, cell.algorithm, cell.size] = model_size
        steps = self.arrays["status"].chunks
        self._dirty_blocks.add(tuple(i // step for i, step in zip(cell, steps, strict=True)))

    def record_unfinished(self, cell: CellIndex, status: str, reason: str = "") -> None:
        """Like `record`, but a cell that is done and only lacks an optional output stays done."""
        if self.status[cell] != schema.DONE:
            self.record(cell, status, reason)

    def save(self) -> None:
        previous: dict[str, tuple[NDArray[Any], bytes]] = {}
        for block in sorted(self._dirty_blocks):
            for array, index in self._list_status_chunks(block):
                values = self.values[array.name][array.get_chunk_region(index)]
                # Most runs repeat the one before, and encoding a padded chunk of text is slow.
                if array.name not in previous or not np.array_equal(
                    previous[array.name][0], values
                ):
                    previous[array.name] = values, array.encode_chunk(values)
                array.group.write(array.get_chunk_key(index), previous[array.name][1])
        self._dirty_blocks.clear()

    def get_outputs(self, cells: Any) -> frozenset[str]:
        """The optional outputs that any of `cells`, an index along (run, algorithm, size), has."""
        flags = {output: self.values.get(flag) for output, flag in OUTPUT_FLAGS.items()}
        return frozenset(x for x, has in flags.items() if has is not None and has[cells].any())

    def find_complete_cells(self, outputs: Collection[str]) -> NDArray[np.bool_]:
        """Which cells are done, and have all of `outputs`."""
        flags = [self.values[OUTPUT_FLAGS[output]] for output in outputs]
        return np.logical_and.reduce([self.status == schema.DONE, *flags])

    def list_result_chunks(self, cell: CellIndex, outputs: Collection[str]) -> list[_Chunk]:
        arrays = [self.arrays[name] for name in schema.list_result_variables(outputs)]
        return [
            (each, cell + rest) for each in arrays for rest in np.ndindex(each.chunk_counts[3:])
        ]

    def _list_status_chunks(self, block: tuple[int, ...]) -> list[_Chunk]:
        indices = dict(zip(schema.CELL, block, strict=True))
        arrays = [self.arrays[name] for name in self.values]
        return [(array, tuple(indices.get(dim, 0) for dim in array.dims)) for array in arrays]
