"""XGBoost's external memory: a `DataIter` whose binned pages are cached on disk."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any

import xgboost

from bvdask.learners.sklearn_adapter.block_reader import BlockReader
from bvdask.learners.sklearn_adapter.routing import WEIGHT
from bvdask.storage.scratch import scratch_directory


class _BlockIterator(xgboost.DataIter):
    def __init__(self, reader: BlockReader, directory: Path, column_info: dict[str, Any]) -> None:
        super().__init__(cache_prefix=str(directory / "cache"))
        self._reader, self._column_info = reader, column_info
        self.reset()

    def reset(self) -> None:
        self._blocks = iter(self._reader)

    def next(self, input_data: Callable[..., None]) -> bool:
        if (block := next(self._blocks, None)) is None:
            return False
        weights = block.params.get(WEIGHT)
        input_data(data=block.X, label=block.y, weight=weights, **self._column_info)
        return True


def _split_evenly(total: int, count: int) -> list[range]:
    return [range(*span) for span in pairwise(total * index // count for index in range(count + 1))]


def fit_xgboost(estimator: Any, reader: BlockReader, classes: Any, shard_rows: int | None) -> Any:
    """Fit `estimator` in place, on each shard in turn for an equal share of its rounds."""
    row_count, round_count = len(reader.rows), estimator.get_num_boosting_rounds()
    shards = _split_evenly(row_count, ceil(row_count / (shard_rows or row_count)))
    if len(shards) > max(round_count, 1):
        raise ValueError(
            f"shard_rows={shard_rows:,} splits {row_count:,} rows into {len(shards):,} shards, but "
            f"there are only {round_count:,} boosting rounds, so some rows would not be used. "
            "Raise shard_rows or n_estimators."
        )
    # XGBoost reopens its cache by name, so it cannot be an unnamed file.
    with scratch_directory(guarded=True) as directory:
        _train_shards(estimator, [replace(reader, rows=x) for x in shards], classes, directory)
    return estimator


def _train_shards(estimator: Any, shards: list[BlockReader], classes: Any, directory: Path) -> None:
    """Run the estimator's own `fit`, so that it interprets each parameter as it does in memory."""
    first_matrix = None  # Later shards reuse its bins, on which the earlier trees split.

    def create_matrix(data: BlockReader, **arguments: Any) -> xgboost.DMatrix:
        nonlocal first_matrix
        column_info = {name: arguments[name] for name in ("feature_types", "feature_weights")}
        matrix = xgboost.ExtMemQuantileDMatrix(
            _BlockIterator(data, directory, column_info),
            missing=estimator.missing,
            nthread=estimator.n_jobs,
            max_bin=estimator.max_bin,
            ref=first_matrix,
            enable_categorical=estimator.enable_categorical,
        )
        first_matrix = first_matrix or matrix
        return matrix

    round_ranges = _split_evenly(estimator.get_num_boosting_rounds(), len(shards))
    estimator._create_dmatrix, booster = create_matrix, None
    try:
        for shard, rounds in zip(shards, round_ranges, strict=True):
            estimator.get_num_boosting_rounds = rounds.__len__
            # `fit` reads only the set of classes from y, and passes X on to `_create_dmatrix`.
            booster = estimator.fit(shard, classes, xgb_model=booster).get_booster()
    finally:
        del estimator._create_dmatrix, estimator.get_num_boosting_rounds
        first_matrix = None  # XGBoost warns if its cache is removed before the matrix is freed.
