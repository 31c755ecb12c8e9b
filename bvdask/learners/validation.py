"""Input validation for bvdask's estimators: convert user input to arrays that are safe for kernels.

Kernels check no bounds, so they rely on these invariants. A *matrix* is a writable, C-ordered (row,
feature) float64 array without infinities. NaN is a missing value, and a nominal feature holds
integer codes below its cardinality. It may be the caller's own array, so never modify it.
"""

import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bvdask.core.jit import kernel

type Nominal = Sequence[int | str] | Mapping[Any, int | Sequence[Hashable]] | None
"""The columns, by position or name, to take as nominal whatever their dtype.

A list takes each column's values from the training rows. A mapping declares them: `{2: 4}` says
that column 2 holds the codes 0 to 3, and `{"size": ["S", "M", "L"]}` lists the values outright.
"""


class TableClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of numeric and nominal (categorical) columns with missing values.

    Category, string and boolean columns are nominal, as are those in the `nominal` parameter of a
    subclass that has one. NaN, None and `pandas.NA` are missing, as is a value unseen in training.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels, as scikit-learn's scorers assume; all categories of a categorical `y`.
    categories_ : dict of int to pandas.Index
        The values of each nominal column, by position.
    cardinalities_ : ndarray of int64
        The number of values of each column; 0 for a numeric one.
    """

    classes_: NDArray[Any]
    categories_: dict[int, pd.Index]
    model_: Any
    _code_labels: NDArray[Any]
    nominal: Nominal = None
    _keeps_sparse = False
    """Whether sparse X without nominal columns comes back as float64 CSR, free of duplicates."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row's class. A tie goes to the first in `y`'s declared or sorted order."""
        codes = self._predict_codes(self._validate_prediction_data(X))
        return self._code_labels.take(codes)

    def _predict_codes(self, matrix: Any) -> NDArray[np.int32]:
        return self.model_.predict(matrix)

    def _sort_class_columns(self, by_code: NDArray[Any]) -> NDArray[Any]:
        """Reorder the columns of a (row, class code) array to match `classes_`."""
        return by_code.take(self._sorted_codes, axis=1)

    def _validate_training_data(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None, reset: bool = True
    ) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]]:
        """Return the matrix, class codes and weights; `reset` relearns categories and classes."""
        numeric = self.nominal is None if reset else not self.categories_
        X = _to_frame_or_array(X, self._keeps_sparse and numeric)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        if reset:
            self.categories_ = _find_categories(X, self.nominal)
            self.cardinalities_ = np.zeros(X.shape[1], np.int64)
            for index, values in self.categories_.items():
                # Cardinality 0 means numeric, so an all-missing nominal column gets 1.
                self.cardinalities_[index] = max(len(values), 1)
            self._categories_are_codes = all(map(_are_codes, self.categories_.values()))
        # Class codes follow the declared order, because kernels give a tie to the lowest code.
        self._code_labels, codes = _encode_labels(y, classes if reset else self._code_labels)
        self._sorted_codes = pd.factorize(self._code_labels, sort=True)[0].argsort()
        self.classes_ = self._code_labels[self._sorted_codes]
        check_consistent_length(X, codes)
        matrix = self._to_matrix(X, training=True)
        return matrix, codes, _validate_weights(sample_weight, len(codes))

    def _validate_prediction_data(self, X: Any) -> NDArray[np.float64]:
        """Return the matrix of new rows, with categories matched to the training ones by value."""
        check_is_fitted(self, "classes_")
        X = _to_frame_or_array(X, self._keeps_sparse and not self.categories_)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._to_matrix(X, training=False)

    def _to_matrix(self, X: Any, training: bool) -> NDArray[np.float64]:
        """Encode X; an array that is already a valid matrix is returned without a copy."""
        if isinstance(X, np.ndarray) and self._categories_are_codes:
            matrix = np.require(X, float, ("C", "W", "A", "E"))
            if _is_valid_matrix(matrix, self.cardinalities_.astype(float)):
                return matrix
        return _encode_features(X, self.categories_, training)

    def _get_feature_names(self) -> list[str]:
        """The user's column names, or x0, x1 and so on."""
        unnamed = (f"x{index}" for index in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))


def _to_frame_or_array(X: Any, keep_sparse: bool) -> Any:
    """X as a frame, or as an array if it holds plain numbers; never empty."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu":
        return X
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, object)  # NumPy would turn numbers that sit beside strings into strings.
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X):
        X = X.astype(np.float64)
        X.check_format()
        X.sum_duplicates()
        return X if keep_sparse else X.toarray()
    return X if X.dtype.kind in "fiu" else pd.DataFrame(X)


def _get_column(X: pd.DataFrame | NDArray[Any], index: int) -> Any:
    return X.iloc[:, index] if isinstance(X, pd.DataFrame) else X[:, index]


def _get_column_index(X: pd.DataFrame | NDArray[Any], column: Any) -> int:
    if isinstance(column, str) and column in getattr(X, "columns", ()):
        return list(X.columns).index(column)  # type: ignore[union-attr]
    if (
        isinstance(column, int | np.integer)
        and not isinstance(column, bool)
        and 0 <= column < X.shape[1]
    ):
        return int(column)
    raise ValueError(
        f"nominal names the column {column!r}, which X does not have. "
        f"Give a position from 0 to {X.shape[1] - 1}, or the name of a data frame's column."
    )


def _get_observed_values(column: Any) -> pd.Index:
    """Return a column's declared categories, or else its sorted non-missing values."""
    if column.dtype.kind == "b":
        return pd.Index([False, True])
    return pd.Categorical(column).categories


def _parse_declared_values(declared: Any, name: Any) -> pd.Index:
    values = pd.Index(range(declared) if isinstance(declared, Integral) else list(declared))
    if values.empty or values.hasnans or values.has_duplicates:
        raise ValueError(
            f"nominal declares {declared!r} for column {name!r}. "
            "Give a positive count of codes, or a list of distinct values."
        )
    return values


def _find_categories(X: pd.DataFrame | NDArray[Any], nominal: Nominal) -> dict[int, pd.Index]:
    categories = {}
    if isinstance(X, pd.DataFrame):
        for index, dtype in enumerate(X.dtypes):
            if dtype.kind in "fiu":
                continue
            column = _get_column(X, index)
            non_missing = column.dropna() if pd.api.types.is_object_dtype(dtype) else column
            if pd.api.types.infer_dtype(non_missing) in ("categorical", "string", "boolean"):
                categories[index] = _get_observed_values(column)
    if nominal is None:
        return categories
    if isinstance(nominal, str) or not isinstance(nominal, Iterable):
        raise ValueError(f"nominal is {nominal!r}. Give a list of columns, such as [{nominal!r}].")
    for name in nominal:
        index = _get_column_index(X, name)
        if isinstance(nominal, Mapping):
            categories[index] = _parse_declared_values(nominal[name], name)
        else:
            categories[index] = _get_observed_values(_get_column(X, index))
    return categories


def _are_codes(values: pd.Index) -> bool:
    """Whether the values are 0, 1, 2 and so on."""
    is_numeric = len(values) > 0 and values.dtype.kind in "fiu"
    return is_numeric and np.array_equal(values, np.arange(len(values)))


def _look_up_codes(column: Any, values: pd.Index) -> NDArray[np.intp]:
    """Return the index of each entry in `values`; -1 if it is missing or not among them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = getattr(column, "array", column)
        codes, uniques = column.codes, column.categories
    else:
        codes, uniques = pd.factorize(column)
    # As objects, True and 1.0 are one value, which they must be once a frame has become an array.
    code_by_value = {value: index for index, value in enumerate(values.tolist())}
    return np.array([*(code_by_value.get(value, -1) for value in uniques.tolist()), -1])[codes]


def _to_floats(column: pd.Series) -> NDArray[np.float64]:
    hint = "Convert the column to numbers, or list it in nominal."
    if column.dtype.kind in "cmM":
        raise ValueError(f"Column {column.name!r} has the dtype {column.dtype}. {hint}")
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except ValueError as error:
        raise ValueError(f"Column {column.name!r} is numeric, but: {error}. {hint}") from None


def _encode_features(
    X: Any, categories: dict[int, pd.Index], training: bool
) -> NDArray[np.float64]:
    """Build the matrix. An unseen category raises if `training`, and is otherwise missing."""
    if isinstance(X, pd.DataFrame):
        matrix = np.zeros(X.shape)
        is_numeric = np.array(
            [isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes]
        )
        matrix[:, is_numeric] = X.iloc[:, is_numeric].to_numpy(np.float64)
        for index in np.flatnonzero(~is_numeric).tolist():
            if index not in categories:
                matrix[:, index] = _to_floats(_get_column(X, index))
    elif sparse.issparse(X):
        matrix = X
    else:
        is_numeric = np.ones(X.shape[1], bool)
        matrix = np.array(X, np.float64, order="C")
    invalid = _encode_categories(X, matrix, is_numeric, categories) if categories else None
    if training and invalid:
        row, index = invalid
        raise ValueError(
            f"Column {getattr(X, 'columns', range(X.shape[1]))[index]!r} holds "
            f"{np.asarray(_get_column(X, index)).item(row)!r}, which is not among its values "
            f"{reprlib.repr(categories[index].tolist())}. Declare it in nominal, or use NaN."
        )
    if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
        row, index = (indices[0] for indices in (abs(matrix) == np.inf).nonzero())
        raise ValueError(
            f"X holds infinity in row {row}, column {index}. Use a finite number or NaN."
        )
    return matrix


def _encode_categories(
    X: Any,
    matrix: NDArray[np.float64],
    is_numeric: NDArray[np.bool_],
    categories: dict[int, pd.Index],
) -> tuple[int, int] | None:
    """Write nominal columns as codes; return the (row, column) of an invalid value, if any.

    The `is_numeric` columns are already in `matrix`, and need no lookup if they hold codes.
    """
    cardinalities = np.full(X.shape[1], -1.0)
    for index, values in categories.items():
        cardinalities[index] = len(values)
        if not (is_numeric[index] and _are_codes(values)):
            column = _get_column(X, index)
            matrix[:, index] = np.where(pd.isna(column), np.nan, _look_up_codes(column, values))
    invalid = _mask_invalid_codes(matrix, cardinalities)
    return None if invalid < 0 else divmod(invalid, X.shape[1])


@kernel
def _is_valid_matrix(matrix: NDArray[np.float64], cardinalities: NDArray[np.float64]) -> bool:
    """Whether no value is infinite, and each nominal one is a code or NaN."""
    n_invalid = 0
    if not cardinalities.any():
        values = matrix.ravel()
        for index in range(len(values)):
            n_invalid += abs(values[index]) == np.inf
        return n_invalid == 0
    for row in range(len(matrix)):
        for index in range(len(cardinalities)):
            value, cardinality = matrix[row, index], cardinalities[index]
            invalid = (value < 0) | (value >= cardinality) | (value > np.floor(value))
            n_invalid += (abs(value) == np.inf) | ((cardinality > 0) & invalid)
    return n_invalid == 0


@kernel
def _mask_invalid_codes(matrix: NDArray[np.float64], cardinalities: NDArray[np.float64]) -> int:
    """Set invalid codes to NaN; return one's flat index, or -1. Skips a negative cardinality."""
    invalid = -1
    for row in range(len(matrix)):
        for index, cardinality in enumerate(cardinalities):
            value = matrix[row, index]
            if cardinality >= 0 and (value < 0 or value >= cardinality or value > np.floor(value)):
                matrix[row, index], invalid = np.nan, row * len(cardinalities) + index
    return invalid


def _encode_labels(y: Any, classes: Any) -> tuple[NDArray[Any], NDArray[np.int32]]:
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if classes is None and isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        classes = y.dtype.categories
    if not (getattr(y, "ndim", 0) == 1 and isinstance(y, np.ndarray | pd.Series | pd.Categorical)):
        y = column_or_1d(y, warn=True)
    if pd.isna(y).any():
        raise ValueError("Input y contains NaN. Leave out the rows that have no class.")
    if classes is None:
        y = np.asarray(y)
        if y.dtype.kind not in "iub":
            check_array(y, ensure_2d=False, dtype=None, input_name="y")
            check_classification_targets(y)
        classes = np.unique(y) if y.dtype.kind != "O" else np.sort(pd.unique(y))
        if y.dtype.kind != "O":
            return classes, np.searchsorted(classes, y).astype(np.int32)
    classes = np.asarray(classes)
    codes = _look_up_codes(y, pd.Index(classes)).astype(np.int32)
    if (codes < 0).any():
        invalid = np.asarray(y)[codes < 0][:1].tolist()[0]
        raise ValueError(f"y holds {invalid!r}, which is not among the classes. Declare it too.")
    return classes, codes


def _validate_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.array(np.asarray(sample_weight), np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}. Give {n_rows:,}, one per row.")
    invalid = ~np.isfinite(weights) | (weights < 0)
    if invalid.any():
        raise ValueError(
            f"sample_weight holds {weights[invalid][0]}. Give finite weights, 0 or more."
        )
    return weights
