"""Making a cube ready for a study: created or extended, and with any damage repaired."""

import json
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core import schema
from bvdask.core.errors import DamagedChunkError
from bvdask.cube.manifest import Manifest
from bvdask.cube.serialization import write_manifest
from bvdask.cube.status_store import CellIndex, CellStatusStore
from bvdask.storage import Directory, StoredArray
from bvdask.storage.arrays import METADATA
from bvdask.storage.directory import PARTIAL_SUFFIX

log = logging.getLogger(__name__)


class CubeWriter:
    """The cube in `directory`, on its way from the `stored` manifest, if any, to `manifest`.

    Only `write` changes any file.
    """

    def __init__(self, directory: Directory, manifest: Manifest, stored: Manifest | None) -> None:
        self.directory, self.manifest, self.stored = directory, manifest, stored
        self.arrays = manifest.get_arrays(directory)
        self.statuses = CellStatusStore(self.arrays)
        self._stored_arrays = stored.get_arrays(directory) if stored else {}
        for damage in self.statuses.load(self._stored_arrays) if stored else ():
            _log_repair(damage)

    def check_results(self) -> None:
        """Verify every done cell's chunks, so that the damaged ones are fitted again."""
        for damage in self.statuses.reset_damaged_cells():
            _log_repair(damage)

    def write(self, static_arrays: Mapping[str, Callable[..., NDArray[Any]]]) -> None:
        """`static_arrays` need no fit, and are functions of ([run, [fold,]] start, stop).

        An interruption at any point loses nothing: new chunks are written first, then the
        manifest, then the arrays' metadata, which `open_cube` does not need.
        """
        for name, compute_values in static_arrays.items():
            array = self.arrays[name]
            for index in np.ndindex(array.chunk_counts):
                if not self._is_intact(array, index):
                    rows = array.get_chunk_region(index)[-1]
                    values = compute_values(*index[:-1], rows.start, rows.stop)
                    array.write_chunk(index, values.astype(array.memory_dtype, copy=False))
        self.statuses.save()

        # A coordinate that is no longer updated would stop matching its dimension's length.
        coordinates = self.manifest.coordinates
        stored_names = {*self._stored_arrays, *(self.stored.coordinates if self.stored else ())}
        for name in stored_names - {*self.arrays, *coordinates}:
            (self.directory / name).remove_tree()
        write_manifest(self.directory, self.manifest)
        for name, array in self.arrays.items():
            if not _is_declared(array):
                variable = schema.ALL_VARIABLES.get(name)
                array.declare({"long_name": variable.long_name} if variable else {})
        for name, (dim, values) in coordinates.items():
            _write_coordinate(self.directory, name, dim, values)
        if self.directory.is_local:
            for partial_file in Path(self.directory.path).rglob(f"*{PARTIAL_SUFFIX}"):
                partial_file.unlink(missing_ok=True)

    def copy_cell(
        self, cell: CellIndex, source: CubeWriter, source_cell: CellIndex, outputs: Collection[str]
    ) -> None:
        """Store a done cell of `source`, which has the same splits, with these of its outputs."""
        chunks = self.statuses.list_result_chunks(cell, outputs)
        source_chunks = source.statuses.list_result_chunks(source_cell, outputs)
        for (array, index), (source_array, source_index) in zip(chunks, source_chunks, strict=True):
            array.write_chunk(index, source_array.read_chunk(source_index))
        folds = np.s_[source_cell.run, :, source_cell.algorithm, source_cell.size]
        values = source.statuses.values
        costs = values["fit_seconds"][folds].tolist(), values["model_size"][folds].tolist()
        self.statuses.record(cell, schema.DONE, "", *costs, outputs)

    def _is_intact(self, array: StoredArray, index: tuple[int, ...]) -> bool:
        stored = self._stored_arrays.get(array.name)
        if stored is None or not np.less(index, stored.chunk_counts).all():
            return False
        assert self.stored is not None
        if self.stored.static_arrays.get(array.name) != self.manifest.static_arrays.get(array.name):
            return False
        if damage := array.find_damage(index):
            _log_repair(damage)
        return damage is None


def _log_repair(damage: str) -> None:
    log.warning("%s; recomputing it", damage)


def _is_declared(array: StoredArray) -> bool:
    try:
        declared = json.loads(array.group.read(f"{array.name}/{METADATA}"))
    except FileNotFoundError, ValueError:
        return False
    data_type = "string" if array.dtype == schema.TEXT else array.dtype
    return (declared.get("shape"), declared.get("data_type")) == (list(array.shape), data_type)


def _write_coordinate(directory: Directory, name: str, dim: str, values: NDArray[Any]) -> None:
    """Write a coordinate for plain xarray, unless it is stored already."""
    dtype, fill_value = (schema.TEXT, "") if values.dtype == object else (str(values.dtype), 0)
    array = StoredArray(directory, name, (dim,), values.shape, (256,), dtype, fill_value)
    with suppress(DamagedChunkError):
        is_float = values.dtype.kind == "f"
        if _is_declared(array) and np.array_equal(array.read_all(), values, equal_nan=is_float):
            return
    array.write_all(values)
    array.declare()
