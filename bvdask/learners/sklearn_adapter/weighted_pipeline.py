"""A pipeline that takes weights. It is a module apart, since sklearn.pipeline is slow to import."""

import warnings
from inspect import signature
from typing import Any, Self

from sklearn.pipeline import Pipeline

from bvdask.core.traversal import get_final_step


class WeightedPipeline(Pipeline):
    """Gives `sample_weight` to its final step, so that meta-estimators need no metadata routing."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        if sample_weight is not None:
            params[f"{self.steps[-1][0]}__sample_weight"] = sample_weight
        return super().fit(X, y, **params)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Without weights if the final step takes none, as a search treats a bare estimator."""
        step = get_final_step(self)
        if sample_weight is not None and "sample_weight" not in signature(step.score).parameters:
            message = f"{type(step).__name__}.score takes no sample_weight, so it is unweighted."
            warnings.warn(message, stacklevel=2)
            sample_weight = None
        return super().score(X, y, sample_weight)
