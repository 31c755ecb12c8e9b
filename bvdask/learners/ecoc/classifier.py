"""Error-correcting output codes around any binary classifier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils._param_validation import HasMethods, StrOptions
from sklearn.utils.validation import has_fit_parameter

from bvdask.learners.ecoc.base import POSITIVE_INTEGER, BaseLearner, CodeClassifier
from bvdask.learners.ecoc.codes import CodeDesign, Dichotomies
from bvdask.learners.ecoc.ensembles import Checkpoint, CodeFamily, EnsembleConfig, Matrix, Trainer
from bvdask.learners.ecoc.network import LevenbergMarquardtNetwork
from bvdask.learners.ecoc.svm import GaussianSVM, PolynomialSVM
from bvdask.learners.validation import Nominal

# Excludes their subclasses, whose own `fit` must be called.
_BUILTIN_BASES = (GaussianSVM, PolynomialSVM, LevenbergMarquardtNetwork)


@dataclass(frozen=True)
class _CloneTrainer(Trainer):
    """Fits a clone of any classifier for each column, on the labels 0 and 1."""

    estimator: Any

    def train(
        self, features: Matrix, problems: Dichotomies, strengths: Sequence
    ) -> Iterator[Checkpoint]:
        if problems.weights is not None and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(
                f"ECOC's estimator, {type(self.estimator).__name__}, takes no sample_weight. "
                "Choose one that does, or fit without weights."
            )
        columns = range(problems.code.shape[1])
        yield Checkpoint([self._fit(features, problems, column) for column in columns], math.nan)

    def _fit(self, X: Matrix, problems: Dichotomies, column: int) -> Any:
        rng = problems.create_learner_rng(column)
        rows = np.repeat(np.arange(len(X)), problems.draw_counts(column))
        y = (problems.code[problems.y[rows], column] > 0).astype(int)
        learner = DummyClassifier() if y.min() == y.max() else clone(self.estimator)
        seeds = (name for name in learner.get_params() if name.split("__")[-1] == "random_state")
        learner.set_params(**{name: int(rng.integers(2**31)) for name in seeds})
        params = {} if problems.weights is None else {"sample_weight": problems.weights[rows]}
        learner.fit(X[rows], y, **params)
        return learner

    def iter_margins(self, features: Matrix, states: Sequence[Any]) -> Iterator[Matrix]:
        for learners in states:
            yield np.array([_get_margins(learner, features) for learner in learners], np.float64)


def _get_margins(learner: Any, X: Matrix) -> Matrix:
    if hasattr(learner, "decision_function"):
        return np.ravel(learner.decision_function(X))
    if hasattr(learner, "predict_proba") and not isinstance(learner, DummyClassifier):
        return 2 * learner.predict_proba(X)[:, 1] - 1
    return 2.0 * learner.predict(X) - 1


class ECOCClassifier(CodeClassifier):
    """An ensemble of error-correcting output codes (Dietterich & Bakiri, 1995).

    Each column of a random code splits the classes into two halves, equal to within one, and a
    binary learner tells them apart. A row gets the class whose code word, which no other class
    shares, is nearest to the learners' margins. Features are first imputed and standardised.

    Parameters
    ----------
    estimator : classifier, optional
        The binary learner; `GaussianSVM()` by default. Its margin is its `decision_function`, or
        else 2p - 1 from `predict_proba`, or else ±1 from `predict`.
    n_columns : int
        The length of a code word; at least log2 of the number of classes.
    bootstrap : bool
        Whether each column trains on its own bootstrap replicate (Smith & Windeatt, 2009).
    decoding : {"l1", "hamming"}
        The distance: L1 from the margins clipped to [-1, 1], or Hamming from their signs.
    random_state : int or RandomState, optional
        Draws the code, the replicates and a seed for each learner, which replaces the learner's
        own. The code is the same with and without `bootstrap`.
    nominal : list or mapping, optional
        Columns to take as nominal whatever their dtype.

    Attributes
    ----------
    code_ : ndarray of shape (class, column)
        The code words, of ±1; all 0 for a declared class that had no training rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ECOCClassifier(bootstrap=True, random_state=0).fit(X[::2], y[::2])
    >>> model.code_.shape, bool(model.score(X[1::2], y[1::2]) > 0.9)
    ((3, 200), True)
    """

    _parameter_constraints: ClassVar = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "n_columns": POSITIVE_INTEGER,
        "bootstrap": ["boolean"],
        "decoding": [StrOptions({"l1", "hamming"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_columns: int = 200,
        bootstrap: bool = False,
        decoding: str = "l1",
        random_state: Any = None,
        nominal: Nominal = None,
    ) -> None:
        self.estimator, self.n_columns, self.bootstrap = estimator, n_columns, bootstrap
        self.decoding, self.random_state, self.nominal = decoding, random_state, nominal

    def _get_builtin_base(self) -> BaseLearner | None:
        if self.estimator is None:
            return GaussianSVM()
        return self.estimator if type(self.estimator) in _BUILTIN_BASES else None

    def _validate_params(self) -> None:
        super()._validate_params()
        if base := self._get_builtin_base():
            base._validate_params()  # Its own `fit` is never called.

    def _create_trainer(self) -> Trainer:
        base = self._get_builtin_base()
        return base._create_trainer() if base else _CloneTrainer(self.estimator)

    def _get_memory_limit(self) -> float:
        base = self._get_builtin_base()
        return base._get_memory_limit() if base else math.inf

    def _get_config(self, seed: int | None) -> EnsembleConfig:
        base = self._get_builtin_base()
        design = CodeDesign(int(self.n_columns), bool(self.bootstrap), self._get_seed(seed))
        return EnsembleConfig(design, base._get_strength() if base else 0.0, self.decoding)

    def study_family(self) -> CodeFamily | None:
        """Return the family that fits this with its grid; None for a third-party base."""
        base = self._get_builtin_base()
        return base._create_family(bool(self.bootstrap)) if base and self.nominal is None else None
