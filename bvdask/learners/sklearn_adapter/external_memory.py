"""XGBoost and LightGBM, trained through their own out-of-core interfaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, ClassVar, Self

from sklearn.base import clone
from sklearn.utils._param_validation import HasMethods

from bvdask.core.family import BlockFamily, Footprint
from bvdask.core.table import Layout
from bvdask.core.traversal import get_base_names, get_package, walk_estimator
from bvdask.learners.sklearn_adapter.block_reader import BlockReader
from bvdask.learners.sklearn_adapter.blocks import (
    BLOCK_ROWS,
    BLOCK_ROWS_CONSTRAINT,
    SingleModelFamily,
    SingleModelLearner,
)
from bvdask.learners.sklearn_adapter.costs import estimate_boosted_node_count, estimate_footprint
from bvdask.learners.sklearn_adapter.early_stopping import uses_early_stopping
from bvdask.learners.sklearn_adapter.encoding import estimate_width
from bvdask.learners.sklearn_adapter.family import capture_family_fields
from bvdask.learners.sklearn_adapter.inputs import choose_input_format
from bvdask.learners.sklearn_adapter.routing import WEIGHT

_ESTIMATOR_CLASSES = {"XGBClassifier", "XGBRegressor", "LGBMClassifier", "LGBMRegressor"}
_FIT_PARAMS = {"xgboost": (WEIGHT,), "lightgbm": (WEIGHT, "categorical_feature")}
"""The fit parameters that each library's route passes on."""
_XGBOOST_CHOICES = {
    "booster": ("gbtree", "dart"),
    "tree_method": ("hist", "auto"),
    "updater": ("grow_quantile_histmaker",),
    "process_type": ("default",),
    "device": ("cpu",),
}
"""The values with which XGBoost can train on an `ExtMemQuantileDMatrix` of NumPy blocks."""

_ROW_BYTES = {"xgboost": (48, 16), "lightgbm": (52, 16)}
"""Bytes for each row, and for each row and class. Chosen above the measured peak resident size.

They hold labels, weights, row partitions, and each class's predictions and gradients.
"""
_HISTOGRAM_BIN_BYTES = 16
_PARTITION_BUFFER_BYTES = 2**15
"""XGBoost holds one such buffer for each block and each node that it splits at one depth."""


def _fit_booster(estimator: Any, reader: BlockReader, classes: Any, shard_rows: int | None) -> Any:
    if len(reader.rows) <= reader.block_rows:
        ((X, y, params),) = reader
        return estimator.fit(X, y, **params)
    # Each of these modules imports its library, which is optional.
    if get_package(estimator.fit) == "xgboost":
        from bvdask.learners.sklearn_adapter.external_xgboost import fit_xgboost

        return fit_xgboost(estimator, reader, classes, shard_rows)
    from bvdask.learners.sklearn_adapter.external_lightgbm import fit_lightgbm

    return fit_lightgbm(estimator, reader, classes)


def _estimate_encoded_width(estimator: Any, layout: Layout) -> int:
    return estimate_width(choose_input_format(list(walk_estimator(estimator)), layout), layout)


def _estimate_working_bytes(member: Any, layout: Layout, n_classes: int, size: int) -> int:
    """What the library holds beyond one encoded block."""
    estimator, params = member.estimator, member.estimator.get_params()
    package = get_package(estimator.fit)
    width = _estimate_encoded_width(estimator, layout)
    column_count = len(layout.columns) if layout.sparse else width
    bin_count = max(params.get("max_bin") or 256, layout.cardinalities.max(initial=0))
    row_bytes, class_bytes = _ROW_BYTES[package]
    output_count = n_classes if n_classes > 2 else 1
    node_bytes = column_count * bin_count * _HISTOGRAM_BIN_BYTES
    node_count = estimate_boosted_node_count(params, size)
    if callable(params["objective"]):
        class_bytes += 48  # Its argument, results and temporaries, in float64.
    if package == "xgboost":
        if member.shard_rows and member.shard_rows < size:
            size = member.shard_rows
            row_bytes += 8  # The first shard's labels and weights.
        if params["multi_strategy"] == "multi_output_tree":
            node_bytes *= output_count
        fixed_bytes = 16 * width * member.block_rows  # Prefetched pages, of 4 bytes a value.
        buffer_count = ceil(size / member.block_rows) * ceil(node_count / 4)
        fixed_bytes += buffer_count * _PARTITION_BUFFER_BYTES
    else:
        value_bytes = (1 if bin_count <= 256 else 2) + 4 * bool(params.get("linear_tree"))
        row_bytes += 2 * width * value_bytes  # By column, and again for row-wise histograms.
        # The rows from which the bins are chosen: as separate arrays, stacked, and by column.
        fixed_bytes = min(size, params["subsample_for_bin"]) * (128 + 20 * column_count)
        if layout.sparse:
            fixed_bytes += 16 * column_count * member.block_rows  # Two dense blocks.
    histogram_bytes = node_count * node_bytes
    return int(size * (row_bytes + class_bytes * output_count) + fixed_bytes + histogram_bytes)


@dataclass(frozen=True)
class ExternalMemoryFamily(SingleModelFamily):
    """Passes the encoded blocks to XGBoost's `DataIter` or LightGBM's `Sequence`."""

    def validate_params(self, member: Any) -> None:
        supported = _FIT_PARAMS[get_package(member.estimator.fit)]
        if unsupported := [name for name in self.params if name not in supported]:
            raise TypeError(
                f"external_memory cannot pass {unsupported[0]!r} to "
                f"{type(member.estimator).__name__}. It passes only {' and '.join(supported)}."
            )
        super().validate_params(member)

    def fit_estimator(self, member: Any, estimator: Any, reader: BlockReader, classes: Any) -> Any:
        return _fit_booster(estimator, reader, classes, member.shard_rows)

    def footprint(
        self, members: Sequence[Any], layout: Layout, n_classes: int, size: int
    ) -> Footprint:
        estimators = [member.estimator for member in members]
        whole = estimate_footprint(estimators, layout, n_classes, size)
        if size <= self.block_rows:
            return whole
        block_bytes = estimate_footprint(estimators, layout, n_classes, self.block_rows).working
        library_bytes = max(_estimate_working_bytes(x, layout, n_classes, size) for x in members)
        return Footprint(block_bytes + library_bytes, whole.models)

    def estimate_spill_bytes(self, members: Sequence[Any], layout: Layout, size: int) -> int:
        """XGBoost's cache: each value's bin, by row and by column, for at most two shards."""
        is_dense = not (layout.sparse or any(x.has_missing for x in layout.features))
        value_bytes = 4 if is_dense else 16  # Otherwise bins are wider, and have row indices.
        cache_sizes = [
            min(size, 2 * (member.shard_rows or size))
            * (16 + value_bytes * _estimate_encoded_width(member.estimator, layout))
            for member in members
            if get_package(member.estimator.fit) == "xgboost" and size > self.block_rows
        ]
        return max(cache_sizes, default=0)


class ExternalMemoryLearner(SingleModelLearner):
    """A booster that reads its rows one block at a time. See `external_memory`."""

    _parameter_constraints: ClassVar = {
        "estimator": [HasMethods(["fit"])],
        "block_rows": BLOCK_ROWS_CONSTRAINT,
        "shard_rows": [*BLOCK_ROWS_CONSTRAINT, None],
    }

    def __init__(
        self, estimator: Any, block_rows: int = BLOCK_ROWS, shard_rows: int | None = None
    ) -> None:
        super().__init__(estimator, block_rows)
        self.shard_rows = shard_rows

    def _validate_params(self) -> None:
        """Refuse, at every training size, what the out-of-core interface cannot honour."""
        super()._validate_params()
        package = get_package(self.estimator.fit)
        base_names = get_base_names(self.estimator)
        if package not in _FIT_PARAMS or not base_names & _ESTIMATOR_CLASSES:
            raise ValueError(
                f"external_memory takes one of {', '.join(sorted(_ESTIMATOR_CLASSES))}, with the "
                f"library's own fit, but got {type(self.estimator).__name__}. For other "
                "estimators, use incremental or blockwise."
            )
        if uses_early_stopping(self.estimator, ()):
            raise ValueError(
                "external_memory has no validation set for early stopping. Remove "
                "early_stopping_rounds, or its alias or callback, and set n_estimators."
            )
        params = self.estimator.get_params()
        for name, choices in _XGBOOST_CHOICES.items() if package == "xgboost" else ():
            if params.get(name) not in (None, *choices):
                raise ValueError(
                    f"external_memory cannot train XGBoost with {name}={params[name]!r}. "
                    f"Leave {name} unset, or give {' or '.join(map(repr, choices))}."
                )
        if self.shard_rows is None:
            return
        if package != "xgboost":
            raise ValueError("shard_rows applies only to XGBoost. Remove it.")
        if self.shard_rows < self.block_rows:
            raise ValueError(
                f"shard_rows={self.shard_rows:,} must be at least block_rows={self.block_rows:,}."
            )
        if params["callbacks"]:
            raise ValueError("callbacks would restart at each shard. Remove them or shard_rows.")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Read the rows in the order given; with `shard_rows`, shuffle sorted data first."""
        reader = self._split_blocks(X, y, sample_weight)
        classes = getattr(self, "classes_", None)
        self.estimator_ = _fit_booster(clone(self.estimator), reader, classes, self.shard_rows)
        return self

    def study_family(self) -> BlockFamily:
        return ExternalMemoryFamily(self.block_rows, *capture_family_fields())


def external_memory(
    estimator: Any, block_rows: int = BLOCK_ROWS, shard_rows: int | None = None
) -> ExternalMemoryLearner:
    """An XGBoost or LightGBM model that is trained without holding X in memory.

    Both libraries still hold gradients and predictions for every row, and LightGBM its bins.

    Parameters
    ----------
    estimator : XGBClassifier, XGBRegressor, LGBMClassifier or LGBMRegressor
    block_rows : int
        The rows that are read at a time. A sample of one block is fitted in memory.
    shard_rows : int, optional
        For XGBoost, the most rows that one boosting round uses, which bounds its memory. A larger
        sample is split into equal shards, and each in turn gets an equal share of the rounds.
        By default every round uses every row.

    Examples
    --------
    >>> from xgboost import XGBRegressor
    >>> model = external_memory(XGBRegressor(n_jobs=1), block_rows=2)
    >>> model.fit([[0], [0], [1], [1]], [2, 2, 6, 6]).predict([[0], [1]]).round().tolist()
    [2.0, 6.0]
    """
    return ExternalMemoryLearner(estimator, block_rows, shard_rows)
