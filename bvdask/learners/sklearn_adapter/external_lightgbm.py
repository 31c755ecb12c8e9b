"""LightGBM's `Sequence`: rows are read in batches, and only their bins stay in memory."""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from lightgbm.basic import _data_from_pandas
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.class_weight import compute_sample_weight

from bvdask.learners.sklearn_adapter.block_reader import BlockReader
from bvdask.learners.sklearn_adapter.routing import WEIGHT


class _BlockSequence(lightgbm.Sequence):
    """Rows as float64. LightGBM reads them in ascending order, so one block is cached."""

    def __init__(self, reader: BlockReader) -> None:
        self._reader, self.batch_size = reader, reader.block_rows
        self.feature_names: Any = "auto"
        self.categorical_features: Any = "auto"
        self.categories: Any = None
        self._load_block(0)

    def __len__(self) -> int:
        return len(self._reader.rows)

    def __getitem__(self, index: Any) -> NDArray[np.float64]:
        row = index.start if isinstance(index, slice) else index
        offset = row % self.batch_size
        if row - offset != self._start:
            self._load_block(row - offset)
        return self._matrix if isinstance(index, slice) else self._matrix[offset]

    def _load_block(self, start: int) -> None:
        X = self._reader.read_rows(start, min(start + self.batch_size, len(self))).X
        if isinstance(X, pd.DataFrame):
            X, self.feature_names, self.categorical_features, self.categories = _data_from_pandas(
                X, "auto", "auto", self.categories
            )
        self._start = start
        self._matrix = np.ascontiguousarray(X.toarray() if sparse.issparse(X) else X, np.float64)


class _SequenceDataset(lightgbm.Dataset):
    def get_params(self) -> dict[str, Any]:
        """All parameters. Binning a `Sequence` would otherwise ignore the seed and leaf size."""
        return dict(self.params or {})


def _create_dataset(
    estimator: Any, reader: BlockReader, encoder: LabelEncoder | None, params: dict[str, Any]
) -> lightgbm.Dataset:
    labels, weights = np.empty(len(reader.rows), np.float32), None
    weight_blocks = []
    for start, block in zip(reader.rows[:: reader.block_rows], reader, strict=True):
        labels[start : start + len(block.y)] = encoder.transform(block.y) if encoder else block.y
        if block.params.get(WEIGHT) is not None:
            weight_blocks.append(np.asarray(block.params[WEIGHT]))
    if weight_blocks:
        weights = np.concatenate(weight_blocks)
    if (class_weight := estimator.class_weight) is not None:
        if encoder and isinstance(class_weight, dict):
            codes = encoder.transform(list(class_weight))
            class_weight = dict(zip(codes, class_weight.values(), strict=True))
        class_weights = compute_sample_weight(class_weight, labels)
        weights = class_weights if weights is None else weights * class_weights
    sequence = _BlockSequence(reader)
    categorical_features = block.params.get("categorical_feature", "auto")
    if categorical_features == "auto":
        categorical_features = sequence.categorical_features
    dataset = _SequenceDataset(
        sequence,
        labels,
        weight=weights,
        feature_name=sequence.feature_names,
        categorical_feature=categorical_features,
        params=params,
    )
    dataset.pandas_categorical = sequence.categories
    return dataset


def fit_lightgbm(estimator: Any, reader: BlockReader, classes: Any) -> Any:
    """Fit `estimator` in place. Its `fit` rejects a `Sequence`, so this sets the same state."""
    encoder = None
    if classes is not None:
        estimator._le = encoder = LabelEncoder().fit(classes)
        estimator._classes, estimator._n_classes = encoder.classes_, len(classes)
    params = estimator._process_params(stage="fit")
    dataset = _create_dataset(estimator, reader, encoder, params)
    estimator._Booster = lightgbm.train(params, dataset, estimator.n_estimators).free_dataset()
    estimator._n_features = estimator.n_features_in_ = estimator._Booster.num_feature()
    estimator._fitted_with_feature_names = dataset._has_non_default_feature_names
    estimator.fitted_ = True
    return estimator
