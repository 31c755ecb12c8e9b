"""An oblique tree: C4.5 with local Fisher discriminants as additional features."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils._param_validation import Interval

from bvdask.learners.trees.builder import TreeBuilder
from bvdask.learners.trees.estimators import C45Classifier
from bvdask.learners.trees.hyperplanes import MAX_TERMS, Hyperplanes
from bvdask.learners.validation import Nominal, TableClassifier


class ObliqueTreeClassifier(TableClassifier):
    """A pruned C4.5 tree that may split on a linear combination of features or on a single one.

    The candidates are Fisher's linear discriminants of the whole sample, then of the two sides of
    their best cut, and so on, the side with most errors first. Their number grows with the
    training size, so the tree's hypothesis space contains C4.5's and widens as rows are added.

    Parameters
    ----------
    max_hyperplanes : int, default=32
        The maximum number of linear combinations. With 0, this is `C45Classifier`.
    min_leaf, confidence, nominal
        As for `C45Classifier`.

    Attributes
    ----------
    classes_ : ndarray
    n_nodes_ : int
        The size of the tree, empty leaves included.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(2000, 10))
    >>> y = X.sum(axis=1) > 0
    >>> ObliqueTreeClassifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95
    True
    """

    max_terms: ClassVar[int] = MAX_TERMS
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "max_hyperplanes": [Interval(Integral, 0, None, closed="left")],
        **{
            name: C45Classifier._parameter_constraints[name]
            for name in ("min_leaf", "confidence", "nominal")
        },
    }

    def __init__(
        self,
        max_hyperplanes: int = 32,
        min_leaf: float = 2,
        confidence: float = 0.25,
        nominal: Nominal = None,
    ) -> None:
        self.max_hyperplanes = max_hyperplanes
        self.min_leaf = min_leaf
        self.confidence = confidence
        self.nominal = nominal

    def fit(self, X: Any, y: Any) -> Self:
        """Fit on rows that may have nominal columns and missing values."""
        self._validate_params()
        matrix, labels, weights = self._validate_training_data(X, y)
        self.hyperplanes_ = Hyperplanes(matrix, labels, self.cardinalities_, self.max_hyperplanes)
        augmented = self.hyperplanes_.append_projections(matrix)
        cardinalities = np.pad(self.cardinalities_, (0, augmented.shape[1] - matrix.shape[1]))
        builder = TreeBuilder(augmented, labels, weights, len(self.classes_), cardinalities)
        self.model_ = builder.build_base_tree(self.min_leaf, self.confidence).tree
        self.n_nodes_ = self.model_.node_count
        return self

    def _validate_prediction_data(self, X: Any) -> NDArray[np.float64]:
        matrix = super()._validate_prediction_data(X)
        return self.hyperplanes_.append_projections(matrix)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the class frequencies of each row's leaf, as for `C45Classifier`."""
        matrix = self._validate_prediction_data(X)
        return self._sort_class_columns(self.model_.predict_proba(matrix))
