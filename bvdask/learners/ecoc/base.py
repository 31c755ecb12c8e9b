"""The base classes of the ECOC ensemble and its binary learners as scikit-learn estimators."""

from abc import ABC, abstractmethod
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from bvdask.core.schema import DECISION_VALUE, PREDICTION, PROBABILITY
from bvdask.learners.ecoc.codes import CodeDesign
from bvdask.learners.ecoc.ensembles import (
    CodeEnsembles,
    CodeFamily,
    EnsembleConfig,
    Trainer,
    estimate_footprint,
)
from bvdask.learners.validation import TableClassifier

MAX_BYTES = 4 * 2**30
POSITIVE_REAL = [Interval(Real, 0, None, closed="neither")]
POSITIVE_INTEGER = [Interval(Integral, 1, None, closed="left")]


class CodeClassifier(TableClassifier, ABC):
    """A classifier made of binary learners and a code that says what each of them separates."""

    random_state: Any = 0  # The SVMs make no random choice, so they have no such parameter.

    @abstractmethod
    def _create_trainer(self) -> Trainer: ...

    @abstractmethod
    def _get_config(self, seed: int | None) -> EnsembleConfig:
        """Return the ensemble's settings; `seed` is used if `random_state` is unset."""

    @abstractmethod
    def _get_memory_limit(self) -> float: ...

    def _get_seed(self, default: int | None) -> int:
        if self.random_state is None:
            return check_random_state(None).randint(2**31) if default is None else default
        if isinstance(self.random_state, np.random.RandomState):
            # A copy, so that the seed does not depend on how often it is asked for.
            return int(deepcopy(self.random_state).randint(2**31))
        return int(self.random_state)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Standardise X, (row, feature), and train every binary learner.

        A row of weight w counts as w rows, in the standardisation and in each learner's loss.
        Weights on another scale, such as those that sum to 1, are first scaled to a mean of 1.
        """
        self._validate_params()
        trainer = self._create_trainer()
        configs = [self._get_config(None)]
        matrix, codes, weights = self._validate_training_data(X, y, sample_weight)
        n_rows, n_features = matrix.shape
        n_bytes = sum(estimate_footprint(trainer, configs, n_rows, n_features, len(self.classes_)))
        if n_bytes > self._get_memory_limit():
            raise ValueError(
                f"Fitting {n_rows:,} rows of {n_features:,} features needs {n_bytes:,} bytes, but "
                f"the base learner's max_bytes is {self._get_memory_limit():,.0f}. "
                "Raise it if you have the memory, or fit fewer rows."
            )
        self.ensemble_ = CodeEnsembles(
            trainer,
            configs,
            matrix,
            self.cardinalities_,
            codes,
            len(self.classes_),
            None if sample_weight is None else weights,
        )
        (code,) = self.ensemble_.codes.values()
        code_words = np.zeros((len(self.classes_), code.shape[1]), np.int8)
        code_words[self.ensemble_.present_classes] = code
        self.code_ = code_words[self._sorted_codes]
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Each class's score, (row, class); with two classes, (row,) and positive for the second.

        For an ensemble it is the mean over columns of the class's sign times the decoded margin.
        For a base learner it is the margin of the class against the rest. A class that had no
        training rows scores minus infinity.
        """
        matrix = self._validate_prediction_data(X)
        scores = self._sort_class_columns(self.ensemble_.predict_response(matrix, DECISION_VALUE))
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's probability, (row, class), which is greatest for the predicted class.

        Each margin is read as 2p - 1, and the class scores are projected onto the probability
        simplex, with Laplace's correction. Nothing is calibrated on held-out rows. A class that had
        no training rows has probability 0.
        """
        matrix = self._validate_prediction_data(X)
        return self._sort_class_columns(self.ensemble_.predict_response(matrix, PROBABILITY))

    def _predict_codes(self, matrix: NDArray[np.float64]) -> NDArray[np.int32]:
        return self.ensemble_.predict_response(matrix, PREDICTION)


class BaseLearner(CodeClassifier):
    """One of bvdask's binary learners. Used alone on several classes, it is one-vs-rest."""

    max_bytes: float

    @abstractmethod
    def _get_strength(self) -> float:
        """Return the parameter along which fits are warm-started: C or epochs."""

    def _get_config(self, seed: int | None) -> EnsembleConfig:
        design = CodeDesign(None, False, self._get_seed(seed))
        return EnsembleConfig(design, self._get_strength(), "one_vs_rest")

    def _get_memory_limit(self) -> float:
        return self.max_bytes

    def _create_family(self, bootstrap: bool) -> CodeFamily:
        return CodeFamily(self._create_trainer(), None)

    def study_family(self) -> CodeFamily | None:
        """The family in which a study fits this together with its other strengths."""
        return self._create_family(bootstrap=False) if self.nominal is None else None
