"""The instances of a training sample, regenerated from a cube's seed, protocol and indices."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bvdask.core.errors import UserError
from bvdask.sampling import Protocol
from bvdask.sampling.splits import FoldIndices, SplitterSplit


def get_training_rows(cube: xr.Dataset, run: int, fold: int, size: int) -> NDArray[np.int64]:
    """The instances that the fits of this run, fold and size saw, in the order they saw them."""
    if "seed" not in cube.attrs:
        raise UserError("this cube was not made by a study, so its training rows are unknown")
    protocol, n_rows = Protocol(**cube.attrs["protocol"]), cube.attrs["rows"]
    for name, value, count in [("run", run, cube.attrs["runs"]), ("fold", fold, protocol.folds)]:
        if not 0 <= value < count:
            raise UserError(f"the cube has no {name} {value}; it has 0 to {count - 1}")
    if size not in cube.attrs["sizes"]:
        raise UserError(f"the cube has no size {size}; it has {sorted(cube.attrs['sizes'])}")
    if protocol.name == "cv":
        folds = _read_training_sets(cube, run, protocol.folds)
        return SplitterSplit(n_rows, folds, cube.attrs["seed"], run).get_training_rows(fold, size)
    keys = [_read_instances(cube, name) for name in protocol.key_names]
    return protocol.split(n_rows, cube.attrs["seed"], run, keys or None).get_sample_rows(fold, size)


def _read_training_sets(cube: xr.Dataset, run: int, fold_count: int) -> list[FoldIndices]:
    if cube.sizes.get("fold") != fold_count or run not in cube["run"]:
        raise UserError(f"cv needs every fold of run {run}: ask the cube before selecting")
    cube = cube.sel(run=run) if "run" in cube.dims else cube
    counts = _read_instances(cube, "train_count")
    ranks = _read_instances(cube, "train_rank") if "train_rank" in cube else np.zeros_like(counts)
    return [
        FoldIndices(np.repeat(order, fold_counts[order]), order[:0])
        for fold_counts, order in zip(counts, np.argsort(ranks, kind="stable"), strict=True)
    ]


def _read_instances(cube: xr.Dataset, name: str) -> NDArray[Any]:
    instances = cube.indexes.get("instance", ())
    if len(instances) != cube.attrs["rows"] or not instances.is_monotonic_increasing:
        raise UserError("this protocol needs every instance: ask the cube before selecting")
    return cube[name].transpose(..., "instance").to_numpy()
