"""Opening a stored cube as a lazy xarray Dataset."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

import bvdask.cube.accessor  # noqa: F401  (registers `cube.bv`)
from bvdask.core import schema
from bvdask.core.errors import DamagedChunkError, UserError
from bvdask.cube.extension import has_same_splits
from bvdask.cube.manifest import INSTANCE_CHUNK, STATUS_VARIABLES, Manifest
from bvdask.cube.serialization import read_manifest, serialize_manifest
from bvdask.cube.status_store import CellStatusStore
from bvdask.storage import Directory, StoredArray

REFERENCES = "references"
"""The subdirectory of the reference cubes, and their key in a cube's `encoding`."""

MAX_IN_MEMORY_BYTES = 2**27
"""Reading this much takes about as long as importing `dask.array`."""
_WORKING_BYTES_PER_INSTANCE = 48
"""Instance indices and their hashes, which exceed the predictions of a cube with few cells."""
_REPAIR_HINT = "Run the study again to recompute it."


def open_cube(
    path: str | os.PathLike[str] | Directory,
    *,
    runs: int | None = None,
    algorithms: Sequence[str] | None = None,
    sizes: Sequence[int] | None = None,
) -> xr.Dataset:
    """Open a study's cube of predictions, also while the study runs.

    Unlike `xarray.open_zarr`, this hides what unfinished cells have written, sorts the sizes, and
    raises `DamagedChunkError` when a computation meets a chunk that is damaged or missing.

    Parameters
    ----------
    path : path or fsspec URL
        `OUT/<dataset>.zarr`.
    runs, algorithms, sizes : optional
        Open only the first `runs` runs, these algorithms and these sizes.

    Returns
    -------
    xarray.Dataset
        Lazy predictions over (instance, run, algorithm, size), with statistics under `.bv`.
        If the study fitted reference models, their cube is `encoding["references"]`.
    """
    directory = Directory.from_location(path)
    manifest = read_manifest(directory)
    if manifest is None:
        names = find_cubes(directory) if directory.is_dir() else {}
        paths = " or ".join(map(str, names.values()))
        hint = f"Open {paths}." if paths else "A study writes OUT/<dataset>.zarr."
        raise UserError(f"there is no cube at {directory}. {hint}")
    statuses = CellStatusStore(manifest.get_arrays(directory))
    for damage in statuses.load(statuses.arrays):
        raise DamagedChunkError(f"{damage}. {_REPAIR_HINT}")
    cube = build_cube(manifest, statuses, runs, algorithms, sizes)
    attach_references(cube, directory, manifest)
    return cube


def get_reference_directory(directory: Directory) -> Directory:
    """`OUT/references/<dataset>.zarr`, for the cube `OUT/<dataset>.zarr`."""
    out, _, name = directory.url.rpartition("/")
    return Directory(out) / REFERENCES / name


def read_reference_manifest(directory: Directory, manifest: Manifest) -> Manifest | None:
    """That of the reference cube of the cube in `directory`, if it has one on the same splits."""
    with suppress(UserError):  # Whatever is there need not be bvdask's.
        found = read_manifest(get_reference_directory(directory))
        if found and found.is_reference and has_same_splits(found, manifest):
            return found
    return None


def attach_references(
    cube: xr.Dataset, directory: Directory, manifest: Manifest, in_memory: bool = False
) -> None:
    """Set `cube.encoding["references"]` to the reference models that have results, if any do."""
    if not (found := read_reference_manifest(directory, manifest)):
        return
    statuses = CellStatusStore(found.get_arrays(get_reference_directory(directory)))
    statuses.load(statuses.arrays)  # The cells of a damaged block stay pending.
    subjects = {"", *cube["algorithm"].values}
    names = [
        name
        for index, (name, record) in enumerate(found.algorithms.items())
        if record["parameters"]["subject"] in subjects and schema.DONE in statuses.status[:, index]
    ]
    if names:
        references = build_cube(found, statuses, None, names, None, in_memory)
        references.encoding = dict(cube.encoding)
        cube.encoding[REFERENCES] = references


def estimate_loaded_bytes(manifest: Manifest, statuses: CellStatusStore) -> int:
    """The memory of a loaded cube and its statistics."""
    stored = sum(math.prod(x.shape) * x.memory_dtype.itemsize for x in statuses.arrays.values())
    return stored + _WORKING_BYTES_PER_INSTANCE * manifest.row_count


def build_cube(
    manifest: Manifest,
    statuses: CellStatusStore,
    runs: int | None,
    algorithms: Sequence[str] | None,
    sizes: Sequence[int] | None,
    in_memory: bool = False,
) -> xr.Dataset:
    """`open_cube` for a manifest and statuses that have been read already.

    With `in_memory`, a cube that needs up to 128 MiB is loaded, so that its statistics skip Dask.
    """
    in_memory = in_memory and estimate_loaded_bytes(manifest, statuses) <= MAX_IN_MEMORY_BYTES
    names, run_count = list(manifest.algorithms), manifest.run_count
    sizes = sorted(manifest.sizes if sizes is None else sizes)
    selection = {
        "run": _find_indices("run", range(run_count), range(runs or run_count)),
        "algorithm": _find_indices("algorithm", names, names if algorithms is None else algorithms),
        "size": _find_indices("size", manifest.sizes, sizes),
    }
    # A range takes no memory, and tells which instances a selection has kept.
    coordinates: dict[str, Any] = {"instance": pd.RangeIndex(manifest.row_count)}
    variables = {}
    variable: xr.Variable
    for name, array in statuses.arrays.items():
        if name in STATUS_VARIABLES:
            variable = xr.Variable(array.dims, statuses.values[name])
            variable = variable.isel(selection, missing_dims="ignore")
        else:
            indices = [
                selection.get(dim, range(length))
                for dim, length in zip(array.dims, array.shape, strict=True)
                if dim in (*schema.CELL, "fold")
            ]
            reader = _ChunkLoader(array, indices, _find_stored_cells(statuses, name))
            values = reader.read_all() if in_memory else _build_dask_array(reader)
            variable = xr.Variable(array.dims, values)
        if declared := schema.ALL_VARIABLES.get(name):
            variable.attrs["long_name"] = declared.long_name
            variables[name] = variable.transpose(*declared.dims)
        else:
            dtype = manifest.static_arrays[name]["dtype"]
            coordinates[name] = variable if dtype == array.dtype else variable.astype(dtype)
    for name, record in manifest.static_arrays.items():
        if record["dtype"] == schema.RANGE:
            coordinates[name] = ("instance", _build_range(manifest.row_count, in_memory))
    for name, (dim, values) in manifest.coordinates.items():
        destination = variables if name in schema.VARIABLES else coordinates
        destination[name] = xr.Variable(dim, values[selection.get(dim, slice(None))])
    return xr.Dataset(variables, coordinates, serialize_manifest(manifest))


def _find_stored_cells(statuses: CellStatusStore, name: str) -> NDArray[np.bool_] | None:
    """Which cells hold values of this variable; None if it does not belong to cells."""
    if "algorithm" not in statuses.arrays[name].dims:
        return None
    return statuses.find_complete_cells([each for each in schema.OPTIONAL_OUTPUTS if each in name])


def _build_range(length: int, in_memory: bool) -> Any:
    if in_memory:
        return np.arange(length)
    import dask.array as da  # A cube in memory does without it.

    return da.arange(length, chunks=INSTANCE_CHUNK, dtype=np.int64)


def find_cubes(out: Directory) -> dict[str, Directory]:
    """The cubes in a study's output directory, by dataset name."""
    names = [name for name in out.list_names() if name.endswith(".zarr")]
    return {name.removesuffix(".zarr"): out / name for name in names if read_manifest(out / name)}


def _find_indices(dim: str, stored: Sequence[Any], requested: Sequence[Any]) -> list[int]:
    for value in requested:
        if value not in stored:
            raise UserError(f"the cube has no {dim} {value!r}; it has {list(stored)}")
    return [stored.index(value) for value in requested]


@dataclass(frozen=True)
class _ChunkLoader:
    """Reads blocks of `array[np.ix_(*indices)]`; cells that are not done read as the fill value."""

    array: StoredArray
    indices: Sequence[Sequence[int]]
    is_done: NDArray[np.bool_] | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.indices), *self.array.shape[len(self.indices) :])

    def __call__(self, block_info: Any) -> NDArray[Any]:
        return self._read_block(block_info[None]["array-location"])

    def read_all(self) -> NDArray[Any]:
        return self._read_block([(0, length) for length in self.shape])

    def _read_block(self, ranges: list[tuple[int, int]]) -> NDArray[Any]:
        cell_ranges, (start, stop) = ranges[: len(self.indices)], ranges[-1]
        block = np.empty([last - first for first, last in ranges], self.array.memory_dtype)
        step, class_chunk = self.array.chunks[-1], [0] * ("class_code" in self.array.dims)
        for offsets in np.ndindex(block.shape[: len(self.indices)]):
            cell = tuple(
                axis[first + offset]
                for axis, (first, _), offset in zip(self.indices, cell_ranges, offsets, strict=True)
            )
            if self.is_done is not None and not self.is_done[cell[:3]]:
                block[offsets] = self.array.fill
                continue
            for edge in range(start, stop, step):
                try:
                    values = self.array.read_chunk((*cell, *class_chunk, edge // step))
                except DamagedChunkError as error:
                    raise DamagedChunkError(f"{error}. {_REPAIR_HINT}") from None
                block[offsets][..., edge - start : edge - start + step] = values[(0,) * len(cell)]
        return block


def _build_dask_array(reader: _ChunkLoader) -> Any:
    import dask.array as da  # A cube in memory does without it.

    array, shape = reader.array, reader.shape
    itemsize = array.memory_dtype.itemsize
    # Larger blocks for larger cubes keep the graph small; each has all runs, for the statistics.
    block_bytes = min(max(math.prod(shape) * itemsize // 256, 2**23), 2**25)
    chunks = dict(zip(array.dims, shape, strict=True)) | {array.dims[-1]: array.chunks[-1]}
    cell_items = math.prod(chunks[dim] for dim in chunks if dim not in ("size", "algorithm"))
    capacity = block_bytes // (max(cell_items, 1) * itemsize)
    for dim in ("size", "algorithm"):
        if dim in chunks:
            chunks[dim] = min(max(capacity, 1), chunks[dim])
            capacity //= chunks[dim]
    return da.map_blocks(
        reader,
        chunks=da.core.normalize_chunks(tuple(chunks.values()), shape),
        meta=np.empty((0,) * len(shape), array.memory_dtype),
        # A unique name, since Dask would otherwise serve an earlier read of an extended cube.
        name=f"read_{array.name}-{os.urandom(16).hex()}",
    )
