"""The linear combinations of features on which an oblique tree may split."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

MAX_TERMS = 1024
"""The most numeric and one-hot terms in a hyperplane, whose cost is quadratic in them."""
_MIN_ROWS_PER_TERM = 10
"""A smaller subset would give an overfitted hyperplane, which pruning cannot detect."""
_MAX_DIRECTIONS_PER_SUBSET = 4
_MAX_DISCRIMINANT_ROWS = 2**15
"""More rows than this hardly change a discriminant."""


class Hyperplanes:
    """Linear combinations of mean-imputed numeric features and one-hot nominal features."""

    def __init__(
        self,
        matrix: NDArray[np.float64],
        labels: NDArray[Any],
        cardinalities: NDArray[np.int64],
        max_count: int,
    ) -> None:
        self._cardinalities = cardinalities
        self._means = np.ma.masked_invalid(matrix[:, cardinalities == 0]).mean(axis=0).filled(0)
        numbers, indicators = self._encode_terms(matrix)
        frequencies = indicators.mean(axis=0)
        scales = np.r_[numbers.std(axis=0), np.where(frequencies % 1 > 0, 1.0, 0.0)]
        # Numeric features come first, then the most frequent categories.
        order = np.argsort(-np.r_[np.ones(numbers.shape[1]), frequencies], kind="stable")
        used = np.sort(order[scales[order] > 0][:MAX_TERMS])
        n_numbers = numbers.shape[1]
        one_hot = indicators[:, used[used >= n_numbers] - n_numbers].toarray()
        design = np.hstack([numbers[:, used[used < n_numbers]], one_hot]) / scales[used]
        directions = list(islice(_iter_local_discriminants(design, labels), max_count))
        self.coefficients = np.zeros((len(scales), len(directions)))
        """(term, hyperplane)"""
        for index, direction in enumerate(directions):
            self.coefficients[used, index] = direction / scales[used]

    def _encode_terms(self, matrix: NDArray[np.float64]) -> tuple[NDArray[np.float64], Any]:
        """Return the centred numbers, and sparse one-hot codes with missing as a last category."""
        nominal = self._cardinalities > 0
        numbers, codes = matrix[:, ~nominal] - self._means, matrix[:, nominal]
        numbers[np.isnan(numbers)] = 0
        missing_codes = self._cardinalities[nominal]
        offsets = np.cumsum(missing_codes + 1) - missing_codes - 1
        indices = np.fmin(codes, missing_codes).astype(np.int64) + offsets
        indptr = np.arange(len(matrix) + 1) * len(missing_codes)
        shape = len(matrix), (missing_codes + 1).sum()
        return numbers, sparse.csr_array((np.ones(indices.size), indices.ravel(), indptr), shape)

    def append_projections(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `matrix` with one more column per hyperplane."""
        numbers, indicators = self._encode_terms(matrix)
        numeric_weights, indicator_weights = np.split(self.coefficients, [numbers.shape[1]])
        return np.hstack([matrix, numbers @ numeric_weights + indicators @ indicator_weights])


def compute_discriminants(design: NDArray[np.float64], labels: NDArray[Any]) -> NDArray[np.float64]:
    """Return Fisher's (term, direction) weights, strongest first, for terms of unit variance."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    averaging = sparse.csr_array((1 / counts[labels], (labels, np.arange(len(labels)))))
    means = averaging @ design
    within = design - means[labels]
    # The ridge is worth one row, so that constant and duplicated terms do no harm.
    scatter = within.T @ within + np.eye(design.shape[1])
    between = (means - design.mean(axis=0)).T * np.sqrt(counts)
    whitened = linalg.solve(scatter, between, assume_a="pos")
    eigenvalues, eigenvectors = linalg.eigh(between.T @ whitened)
    order = np.flatnonzero(eigenvalues > 1e-9 * max(eigenvalues[-1], 1))[::-1]
    return whitened @ eigenvectors[:, order] * np.sqrt(len(design) / eigenvalues[order])


def _iter_local_discriminants(
    design: NDArray[np.float64], labels: NDArray[Any]
) -> Iterator[NDArray[np.float64]]:
    from sklearn.tree import DecisionTreeClassifier  # It imports all of SciPy; C4.5 need not.

    def count_errors(rows: NDArray[np.intp]) -> int:
        return len(rows) - int(np.bincount(labels[rows]).max())

    subsets = [np.arange(len(design))] if design.shape[1] else []
    while subsets:
        subsets.sort(key=count_errors)
        rows = subsets.pop()
        subsample = rows[:: -(-len(rows) // _MAX_DISCRIMINANT_ROWS)]
        directions = compute_discriminants(design[subsample], labels[subsample])
        directions = directions[:, :_MAX_DIRECTIONS_PER_SUBSET]
        if not directions.size:
            continue
        yield from directions.T
        projections = design[rows] @ directions
        stump = DecisionTreeClassifier(criterion="entropy", max_depth=1, random_state=0)
        side = stump.fit(projections, labels[rows]).apply(projections)
        min_rows = _MIN_ROWS_PER_TERM * design.shape[1]
        subsets += [subset for index in (1, 2) if len(subset := rows[side == index]) >= min_rows]
