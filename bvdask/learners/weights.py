"""The scale of sample weights, which matters since pruning, smoothing and costs count rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SUM_TOLERANCE = 1e-6


class WeightSummary(NamedTuple):
    """The statistics that decide the scale of some weights. They merge across partitions."""

    positive_count: int
    total: float

    @classmethod
    def from_weights(cls, weights: NDArray[np.float64]) -> WeightSummary:
        """Summarise finite, non-negative weights."""
        return cls(int(np.count_nonzero(weights)), float(weights.sum()))

    def merge(self, other: WeightSummary) -> WeightSummary:
        """Return the summary of both sets of rows."""
        return WeightSummary(self.positive_count + other.positive_count, self.total + other.total)

    def get_unit(self) -> float:
        """Return the weight of one row: 1, or the mean of weights that sum to 1 or less."""
        if not self.positive_count:
            raise ValueError(
                "Every sample weight is zero. Give at least one row a positive weight."
            )
        return self.total / self.positive_count if self.total < 1 + _SUM_TOLERANCE else 1.0


def scale_to_row_counts(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a new array of how many rows each weight counts for."""
    return weights / WeightSummary.from_weights(weights).get_unit()
