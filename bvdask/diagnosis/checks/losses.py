"""Cheap estimates of how predictable the target is: from adjacent rows, or by a small forest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.diagnosis.checks.column_kinds import ColumnKind
from bvdask.diagnosis.checks.sample import CheckSample

MODEL_ROWS = 3_000
FOLD_COUNT = 3
_MAX_CLASSES = 16
_MAX_FEATURES = 12
_TREE_COUNT = 16
_LEAF_ROWS = 5


def compute_pair_losses(y: NDArray[Any], order: NDArray[np.int64]) -> NDArray[np.float64]:
    """The loss of predicting each row's target by that of the previous row in `order`.

    The loss is zero-one for classes and the squared difference of ranks otherwise, scaled so that
    its mean over random pairs is 1. `order` may have one ordering in each column.
    """
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.ones(order[1:].shape)
    if y.dtype.kind == "f":
        ranks = (counts.cumsum() - counts / 2)[codes]
        return np.diff(ranks[order], axis=0) ** 2 / (2 * ranks.var())
    return (np.diff(y[order], axis=0) != 0) / (1 - np.sum((counts / len(y)) ** 2))


def encode_target(sample: CheckSample) -> NDArray[np.float64]:
    """A (row, output) target whose squared error is the Brier score, or that of the target."""
    y = sample.y
    if sample.is_regression:
        # Without clipping, a few outliers would decide every comparison.
        clipped = np.clip(y, *np.quantile(y, [0.01, 0.99]))
        return ((clipped - clipped.mean()) / (clipped.std() or 1))[:, None]
    frequent = np.argsort(-np.bincount(y), kind="stable")[:_MAX_CLASSES]
    return (y[:, None] == frequent).astype(np.float64)


def _assign_folds(groups: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    """A random fold for each row, the same for all rows of a group."""
    distinct, codes = np.unique(groups, return_inverse=True)
    return rng.permutation(len(distinct))[codes] % FOLD_COUNT


def compute_residuals(
    sample: CheckSample, is_test: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.float64]:
    """The test rows' residuals under extra trees that are fitted on the other rows."""
    from sklearn.ensemble import ExtraTreesRegressor

    target, features = encode_target(sample), sample.matrix[:, sample.kinds != ColumnKind.TEXT]
    if is_test.all() or not is_test.any() or not features.size:
        return target[is_test] - target.mean(axis=0)
    # Trees split float32 values, in which Unix times a minute apart would be equal.
    features = features - np.nan_to_num(np.fmin.reduce(features))
    features = np.minimum(features, 1e30).astype(np.float32)
    forest = ExtraTreesRegressor(
        _TREE_COUNT,
        min_samples_leaf=_LEAF_ROWS,
        max_features=min(features.shape[1], _MAX_FEATURES),
        random_state=rng.integers(2**31),
    )
    forest.fit(
        features[~is_test], target[~is_test, 0] if target.shape[1] == 1 else target[~is_test]
    )
    return target[is_test] - forest.predict(features[is_test]).reshape(-1, target.shape[1])


def cross_validate_residuals(sample: CheckSample, rng: np.random.Generator) -> NDArray[np.float64]:
    """Every row's residual under shuffled cross-validation that keeps groups whole."""
    folds, residuals = _assign_folds(sample.groups, rng), encode_target(sample)
    for fold in range(FOLD_COUNT):
        residuals[folds == fold] = compute_residuals(sample, folds == fold, rng)
    return residuals
