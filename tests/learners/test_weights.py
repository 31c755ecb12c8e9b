"""Sample weights count rows, unless they sum to 1 or less."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bvdask import learners
from bvdask.learners.weights import WeightSummary, scale_to_row_counts
from tests.learners.bayes.tables import make_sample, to_categorical

SAMPLE = make_sample(0, 200, [0, 0, 4, 3, 0])
X, Y = to_categorical(SAMPLE)
COUNTS = np.random.default_rng(0).integers(4, size=200)
REPEATABLE = [
    learners.NaiveBayesClassifier(),
    learners.NaiveBayesClassifier(discretise=True),
    learners.GaussianSVM(tol=1e-9),
    learners.LevenbergMarquardtNetwork(2, 2, random_state=0),
    learners.ECOCClassifier(learners.PolynomialSVM(tol=1e-9), n_columns=6, random_state=0),
    learners.ECOCClassifier(LogisticRegression(tol=1e-9), n_columns=6, random_state=0),
]
ESTIMATORS = [learners.C45Classifier(), learners.MultiBoostClassifier(random_state=0), *REPEATABLE]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 1, 30], [0, 1, 30]),
        ([0.6, 0.9, 0.1], [0.6, 0.9, 0.1]),
        ([20, 33, 0], [20, 33, 0]),
        ([2, 2, 0, 0], [2, 2, 0, 0]),
        ([0.75, 0.25, 0], [1.5, 0.5, 0]),
        ([0.1] * 4, [1] * 4),
        ([1000, 3000, 0], [1000, 3000, 0]),
    ],
)
def test_only_weights_that_sum_to_one_or_less_are_rescaled(weights, expected):
    assert_allclose(scale_to_row_counts(np.array(weights, float)), expected)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 0.125, 1, 2.5, 4, 6, 9]), max_size=3), max_size=3))
def test_the_unit_does_not_depend_on_the_partitions(partitions):
    parts = [np.array(part, float) for part in [*partitions, [6]]]
    merged = reduce(WeightSummary.merge, map(WeightSummary.from_weights, parts))
    assert merged.get_unit() == WeightSummary.from_weights(np.concatenate(parts)).get_unit()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("weight", [1 / 200, 1e-6])
def test_equal_weights_that_sum_to_one_or_less_give_the_unweighted_model(estimator, weight):
    actual = clone(estimator).fit(X, Y, np.full(200, weight)).predict_proba(X)
    assert_allclose(actual, clone(estimator).fit(X, Y).predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("estimator", REPEATABLE, ids=repr)
def test_integer_weights_equal_repeated_rows(estimator):
    rows = np.repeat(np.arange(200), COUNTS)
    expected = clone(estimator).fit(X.iloc[rows], Y[rows]).predict_proba(X)
    assert_allclose(clone(estimator).fit(X, Y, COUNTS).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_sample_with_only_zero_weights_is_refused(estimator):
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        clone(estimator).fit(X, Y, np.zeros(200))


def test_a_weighted_svm_matches_libsvm():
    matrix, y = SAMPLE.X.matrix[:, ::4], SAMPLE.y == 0
    weights = np.random.default_rng(0).exponential(size=200)
    scaled = StandardScaler().fit(matrix, sample_weight=weights).transform(matrix)
    expected = SVC(gamma=0.5, tol=1e-9).fit(scaled, y, weights).decision_function(scaled)
    model = learners.GaussianSVM(sigma=1, tol=1e-9).fit(matrix, y, weights)
    assert_allclose(model.decision_function(matrix), expected, atol=1e-4)


def test_ecoc_refuses_weights_that_its_estimator_cannot_take():
    with pytest.raises(ValueError, match="KNeighborsClassifier, takes no sample_weight"):
        learners.ECOCClassifier(KNeighborsClassifier()).fit(X, Y, COUNTS)
