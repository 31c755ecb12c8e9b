"""The base class of the fitted models of bvdask's own classifiers."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvdask.core.family import Models
from bvdask.core.schema import PREDICTION
from bvdask.core.table import Table

type Responses = dict[str, NDArray[Any]]


class ClassifierModels(Models):
    """Members that compute their predictions and other responses in one traversal."""

    n_classes: int

    @abstractmethod
    def fill_responses(self, X: Table, outputs: Responses) -> None:
        """Write the predictions, and each other response of `outputs` that a member gives."""

    def predict(self, X: Table) -> NDArray[np.int32]:
        return self.predict_responses(X, ())[PREDICTION]

    def predict_responses(self, X: Table, responses: Collection[str]) -> Responses:
        """A response is NaN for a member that lacks it."""
        shape = len(self.sizes), len(X)
        outputs: Responses = {PREDICTION: np.empty(shape, np.int32)}
        for name in set(responses) - {PREDICTION}:
            outputs[name] = np.full((*shape, self.n_classes), np.nan)
        self.fill_responses(X, outputs)
        return outputs
