"""Impute missing values and standardise, using statistics of the training sample only."""

import numpy as np
from numpy.typing import NDArray


class ImputingScaler:
    """Transforms features to zero mean and unit variance, with no missing values.

    A category is its code, and a missing category is one code past the last. A missing number is
    the mean. A constant column is only centred.
    """

    def __init__(
        self,
        matrix: NDArray[np.float64],
        cardinalities: NDArray[np.int64],
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        observed = ~np.isnan(matrix)
        # Dividing by the largest value keeps squares finite, and a constant column exactly so.
        max_abs = np.abs(matrix).max(axis=0, where=observed, initial=0.0)
        max_abs[max_abs == 0] = 1.0
        values = matrix / max_abs
        counts = observed if weights is None else observed * weights[:, None]
        totals = counts.sum(axis=0, where=observed)
        means = (values * counts).sum(axis=0, where=observed) / np.where(totals > 0, totals, 1)
        del counts
        fill_values = np.where(cardinalities > 0, cardinalities / max_abs, means)
        np.copyto(values, fill_values, where=~observed)
        low, high = values.min(axis=0), values.max(axis=0)
        mean = np.average(values, 0, weights).clip(low, high)  # A constant's mean is exact.
        std = np.sqrt(np.average((values - mean) ** 2, 0, weights))
        self.fill_values = fill_values * max_abs
        self.mean = mean * max_abs
        self.scale = np.where(high > low, std * max_abs, 1.0)

    def __call__(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        values = np.where(np.isnan(matrix), self.fill_values, matrix)
        values -= self.mean
        values /= self.scale
        return values
