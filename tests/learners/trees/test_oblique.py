import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from bvdask.learners import C45Classifier, ObliqueTreeClassifier
from bvdask.learners.trees.hyperplanes import MAX_TERMS, compute_discriminants
from tests.learners.trees.tables import make_problem


@parametrize_with_checks([ObliqueTreeClassifier()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def compute_accuracy(model, X, y):
    half = len(y) // 2
    return model.fit(X[:half], y[:half]).score(X[half:], y[half:])


def test_the_directions_are_fishers():
    X, y = load_wine(return_X_y=True)
    X, y = np.tile(scale(X), (100, 1)), np.tile(y, 100)  # So that the ridge counts for little.
    ours, theirs = compute_discriminants(X, y), LinearDiscriminantAnalysis().fit(X, y).scalings_
    np.testing.assert_allclose(ours * np.sign(ours[0] * theirs[0]), theirs, atol=2e-3)


def test_without_hyperplanes_it_is_c45():
    table = make_problem(0, 600, ["continuous", 4, "few", 9], missing=0.2)
    nominal = {1: 4, 3: 9}
    X, y = table.X[:600], table.y[:600]
    plain = C45Classifier(nominal=nominal).fit(X, y)
    oblique = ObliqueTreeClassifier(0, nominal=nominal).fit(X, y)
    assert oblique.n_nodes_ == plain.n_nodes_ > 10
    np.testing.assert_array_equal(oblique.predict_proba(table.X), plain.predict_proba(table.X))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_it_follows_a_bent_boundary_that_no_one_hyperplane_or_c45_can(unit):
    X = np.random.default_rng(0).normal(size=(16_000, 8))
    y = np.maximum(X[:, :4].sum(axis=1), X[:, 4:].sum(axis=1)) > 1
    X = X * unit * np.arange(1, 9)
    others = C45Classifier(), ObliqueTreeClassifier(1), LinearDiscriminantAnalysis()
    best_other = max(compute_accuracy(model, X, y) for model in others)
    assert compute_accuracy(ObliqueTreeClassifier(), X, y) > best_other + 0.03


def test_hyperplanes_use_nominal_columns_and_missing_values():
    votes = np.random.default_rng(0).integers(3, size=(4000, 15))
    y = (votes == 0).sum(axis=1) > (votes == 1).sum(axis=1)
    X = pd.DataFrame(np.array(["aye", "no", None])[votes]).assign(blank=np.nan).rename(columns=str)
    assert compute_accuracy(ObliqueTreeClassifier(), X, y) > 0.98
    assert compute_accuracy(C45Classifier(), X, y) < 0.85


def test_hyperplanes_keep_the_most_frequent_categories_of_a_high_cardinality_column():
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(3 * MAX_TERMS), np.full(50, 2 * MAX_TERMS)]
    X = np.c_[rng.normal(size=len(codes)), codes]
    model = ObliqueTreeClassifier(nominal=[1]).fit(X, X[:, 0] > 0)
    (used,) = model.hyperplanes_.coefficients[:, 0].nonzero()
    assert len(used) == MAX_TERMS
    assert {0, 1 + 2 * MAX_TERMS} <= set(used)
