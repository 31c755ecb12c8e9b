"""`classes_` is sorted, whatever order a categorical target declares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import get_scorer

from bvdask import learners

PROBABILISTIC = [
    learners.C45Classifier(),
    learners.MultiBoostClassifier(3, random_state=0),
    learners.ObliqueTreeClassifier(),
    learners.NaiveBayesClassifier(),
    learners.NaiveBayesClassifier(discretise=True),
    learners.KDBClassifier(k=1),
]
SVMS = [learners.GaussianSVM(tol=1e-8), learners.PolynomialSVM(tol=1e-8)]
# Code words and initial weights are drawn by class code, so these depend on the declared order.
RANDOMISED = [
    learners.LevenbergMarquardtNetwork(2, random_state=0),
    learners.ECOCClassifier(n_columns=12, random_state=0),
]
ESTIMATORS = PROBABILISTIC + SVMS + RANDOMISED
# The second permutation is not its own inverse.
BINARY, MULTICLASS = ["low", "high"], ["low", "medium", "high"]


def make_data(categories):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(categories), size=300)
    X = rng.normal(size=(300, 2)) + 2.0 * codes[:, None]
    return X, pd.Series(pd.Categorical.from_codes(codes, categories))


def compute_score(estimator, scoring, X, y):
    return get_scorer(scoring)(clone(estimator).fit(X[:200], y[:200]), X[200:], y[200:])


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_auc_equals_that_of_string_labels(estimator):
    X, y = make_data(BINARY)
    expected = compute_score(estimator, "roc_auc", X, y.astype(str))
    assert expected > 0.85
    tolerance = 0.05 if estimator in RANDOMISED else 1e-9
    assert compute_score(estimator, "roc_auc", X, y) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
@pytest.mark.parametrize("estimator", PROBABILISTIC, ids=repr)
def test_multiclass_scores_equal_those_of_string_labels(estimator, scoring):
    X, y = make_data(MULTICLASS)
    expected = compute_score(estimator, scoring, X, y.astype(str))
    # A discriminant's sign depends on the class codes, and thresholds snap to the lower value.
    tolerance = 0.05 if isinstance(estimator, learners.ObliqueTreeClassifier) else 1e-9
    assert compute_score(estimator, scoring, X, y) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_columns_match_sorted_classes_when_one_has_no_rows(estimator):
    X, y = make_data(MULTICLASS)
    model = clone(estimator).fit(X, y.cat.add_categories("absent"))
    assert model.classes_.tolist() == ["absent", "high", "low", "medium"]
    scores = (getattr(model, "predict_proba", None) or model.decision_function)(X)
    columns = model.classes_.searchsorted(model.predict(X))
    assert_allclose(scores[np.arange(len(X)), columns], scores.max(axis=1))
    assert model.score(X, y) > 0.8


def test_a_scorer_raises_for_a_class_that_never_occurs():
    X, y = make_data(BINARY)
    with pytest.raises(ValueError, match="different number of classes"):
        compute_score(PROBABILISTIC[0], "neg_log_loss", X, y.cat.add_categories("absent"))


@pytest.mark.parametrize("categories", [BINARY, BINARY[::-1]])
@pytest.mark.parametrize("estimator", PROBABILISTIC[:1] + PROBABILISTIC[2:] + SVMS, ids=repr)
def test_a_tie_goes_to_the_first_declared_class(estimator, categories):
    model = clone(estimator).fit(np.zeros((4, 1)), pd.Categorical(BINARY * 2, categories))
    assert model.predict([[0]]).tolist() == categories[:1]


def test_code_words_match_sorted_classes():
    X, y = make_data(MULTICLASS)
    by_label, by_code = (clone(RANDOMISED[1]).fit(X, target) for target in (y, y.cat.codes))
    assert_array_equal(by_label.code_, by_code.code_[[2, 0, 1]])


def test_export_text_names_the_predicted_class():
    y = pd.Categorical(["low", "low", "high"], BINARY)
    assert learners.C45Classifier().fit(np.zeros((3, 1)), y).export_text() == "low (3/1)"


def test_partial_fit_sorts_the_given_classes():
    X, y = make_data(MULTICLASS)
    labels, model = y.to_numpy(), learners.NaiveBayesClassifier()
    model.partial_fit(X[:100], labels[:100], classes=MULTICLASS).partial_fit(X[100:], labels[100:])
    assert_allclose(model.predict_proba(X), clone(model).fit(X, labels).predict_proba(X))
