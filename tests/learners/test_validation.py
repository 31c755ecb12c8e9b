import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

from bvdask.learners.validation import TableClassifier


class RecordingClassifier(TableClassifier):
    def __init__(self, nominal=None):
        self.nominal = nominal

    def fit(self, X, y=None, sample_weight=None):
        y = np.zeros(np.shape(X)[0], int) if y is None else y
        self.matrix_, self.codes_, self.weights_ = self._validate_training_data(X, y, sample_weight)
        return self


FRAME = pd.DataFrame(
    {
        "declared": pd.Categorical(["S", None, "L"], ["S", "M", "L"]),
        "word": ["NA", None, "B"],
        "flag": pd.array([True, True, None]),
        "count": pd.array([7, None, 9]),
        "object": pd.Series([1.5, pd.NA, None], dtype=object),
        "number": [0.5, nan, 2],
    }
)
MATRIX = [[0, 1, 1, 7, 1.5, 0.5], [nan, nan, 1, nan, nan, nan], [2, 0, nan, 9, nan, 2]]


def test_a_frame_keeps_its_column_types_values_and_names():
    model = RecordingClassifier().fit(FRAME)
    assert_array_equal(model.matrix_, MATRIX)
    assert_array_equal(model.cardinalities_, [3, 2, 2, 0, 0, 0])
    assert model._get_feature_names() == list(FRAME)


def test_new_rows_are_matched_by_value():
    new = FRAME.assign(
        declared=pd.Categorical(["L", "XL", "M"], ["XL", "M", "L"]),
        word=pd.Categorical(["B", "new", "NA"]),
        flag=[0.0, 1.0, 2.0],
    )
    matrix = RecordingClassifier().fit(FRAME)._validate_prediction_data(new)
    assert_array_equal(matrix[:, :3], [[2, 0, 0], [nan, nan, 1], [1, 1, nan]])


@pytest.mark.parametrize(
    "X",
    [
        [["b", 1], ["a", 2.5], [None, None]],
        np.array([["b", 1], ["a", 2.5], [nan, pd.NA]], object),
        pl.DataFrame({"word": ["b", "a", None], "number": [1, 2.5, None]}, strict=False),
    ],
)
def test_mixed_string_and_numeric_columns(X):
    assert_array_equal(RecordingClassifier().fit(X).matrix_, [[1, 1], [0, 2.5], [nan, nan]])


def test_nominal_finds_counts_or_lists_the_values():
    X = np.array([[10.0, 2], [30, nan]])
    assert_array_equal(RecordingClassifier([0]).fit(X).matrix_, [[0, 2], [1, nan]])
    model = RecordingClassifier({0: [30, 20, 10], 1: 4}).fit(X)
    assert_array_equal(model.matrix_, [[2, 2], [0, nan]])
    assert_array_equal(model.cardinalities_, [3, 4])
    new = model._validate_prediction_data(np.array([[20, 4], [5, -1], [10, 1.5]]))
    assert_array_equal(new, [[1, nan], [nan, nan], [2, nan]])
    assert X[0, 0] == 10
    assert RecordingClassifier(["count"]).fit(FRAME).cardinalities_[3] == 2


def test_every_matrix_has_one_layout_and_a_plain_one_is_not_copied():
    X = np.arange(6.0).reshape(3, 2)
    assert RecordingClassifier().fit(X).matrix_ is X
    read_only = X.copy()
    read_only.flags.writeable = False
    for other in (read_only, np.asfortranarray(X), X.astype(np.int8), sparse.csc_array(X)):
        matrix = RecordingClassifier().fit(other).matrix_
        assert_array_equal(matrix, X, strict=True)
        assert matrix.flags.carray


@pytest.mark.parametrize(
    ("y", "classes", "codes"),
    [
        (pd.Series(pd.Categorical(["a", "c"], ["c", "b", "a"])), ["a", "b", "c"], [2, 0]),
        (pd.Categorical(["a", 1], ["a", 1]), [1, "a"], [0, 1]),
        (pd.Series(["b", "a"]), ["a", "b"], [1, 0]),
        ([True, False], [False, True], [1, 0]),
        (pd.Series(pd.array([5, -1])), [-1, 5], [1, 0]),
    ],
)
def test_labels_are_encoded(y, classes, codes):
    model = RecordingClassifier().fit([[0], [1]], y)
    assert (model.classes_.tolist(), model.codes_.tolist()) == (classes, codes)


@pytest.mark.parametrize(
    ("nominal", "arguments", "message"),
    [
        (None, {"X": [[0], [np.inf]]}, "infinity in row 1, column 0"),
        (None, {"X": pd.DataFrame({"a": [1, "oops"]})}, "Column 'a' is numeric.*oops"),
        (None, {"X": pd.DataFrame({"a": pd.to_datetime([0, 1])})}, "dtype datetime64"),
        (None, {"y": ["a", None]}, "no class"),
        (None, {"y": [0.5, 1.7]}, "continuous"),
        (None, {"y": [0]}, "inconsistent numbers of samples"),
        (None, {"sample_weight": [1, -1]}, "holds -1.0"),
        (None, {"sample_weight": [1, nan]}, "holds nan"),
        (None, {"sample_weight": [1]}, "one per row"),
        ([1], {}, "column 1, which X does not have"),
        ([True], {}, "column True"),
        ("a", {}, "list of columns"),
        ({0: 1}, {}, "Column 0 holds 1"),
        ({0: [0, 1, 1]}, {}, "distinct values"),
    ],
)
def test_invalid_input_raises(nominal, arguments, message):
    with pytest.raises(ValueError, match=message):
        RecordingClassifier(nominal).fit(**{"X": [[0], [1]], "y": [0, 1], **arguments})
