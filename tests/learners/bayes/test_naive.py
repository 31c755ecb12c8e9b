from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from scipy.stats import norm
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from bvdask.learners import NaiveBayesClassifier
from tests.learners.bayes import weka_answers
from tests.learners.bayes.tables import make_sample, to_categorical

WEKA_TOLERANCE = 0.00051  # Weka prints three decimals.


def compute_laplace_prior(y, weights):
    counts = np.bincount(y, weights) + 1
    return counts / counts.sum()


@pytest.mark.parametrize("n_classes", [2, 11])
def test_numbers_and_categories_match_scikit_learn(n_classes):
    sample = make_sample(0, 17_000, [0, 4, 0, 7, 0], n_classes, missing=0)
    X, y, weights = sample.X.matrix, sample.y, np.random.default_rng(0).exponential(size=17_000)
    prior = compute_laplace_prior(y, weights)
    numbers = GaussianNB(priors=prior, var_smoothing=0).fit(X[:, ::2], y, weights)
    categories = CategoricalNB(class_prior=prior).fit(X[:, 1::2], y, weights)
    scores = numbers.predict_log_proba(X[:, ::2]) + categories.predict_log_proba(X[:, 1::2])
    expected = softmax(scores - np.log(prior), axis=1)

    model = NaiveBayesClassifier(nominal={1: 4, 3: 7}).fit(X, y, weights)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-9)
    assert_array_equal(model.predict(X), expected.argmax(axis=1))


def test_std_floor_missing_values_constants_and_absent_classes():
    X = pd.DataFrame({"x": [1, 1, 3, 7, None], "constant": 0.1, "missing": np.nan})
    y = pd.Categorical(list("aabbc"), list("abcd"))
    model = NaiveBayesClassifier().fit(X, y)

    pooled_std = np.std([1, 1, 3, 7])
    densities = norm.pdf(1.05, [1, 5, 3], [0.01 * pooled_std, 2, pooled_std])
    expected = np.array([[*densities * [3, 3, 2], 0], [3, 3, 2, 0]])
    new = pd.DataFrame({"x": [1.05, None], "constant": 50.0, "missing": 1.0})
    assert_allclose(model.predict_proba(new), expected / expected.sum(axis=1, keepdims=True))
    assert model.predict(new)[1] == "a"  # The first of the two that tie.


def test_an_offset_costs_no_precision():
    sample = make_sample(1, 5000, [0, 0], decimals=0)
    X, y = sample.X.matrix, sample.y
    near, far = (NaiveBayesClassifier().fit(Z, y).predict_proba(Z) for Z in (X, X + 1e12))
    assert_allclose(far, near, atol=2e-4)  # The spacing of floats at 1e12.


def test_huge_values_give_probabilities_or_raise():
    X, y = np.array([[0.0], [1], [5], [7]]), [0, 0, 1, 1]
    assert NaiveBayesClassifier().fit(X, y).predict_proba([[1e308]]).sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="column 0 is beyond float64"):
        NaiveBayesClassifier().fit(X * 1e200, y)


def test_partial_fits_add_up_to_one_fit():
    sample = make_sample(2, 600, [0, 0, 4, 3])
    X, y = to_categorical(sample[np.argsort(sample.y)])
    model = NaiveBayesClassifier()
    for rows in np.array_split(np.arange(600), [1, 100, 450]):
        model.partial_fit(X.iloc[rows], np.asarray(y[rows]), classes=[0, 1, 2])
    assert_allclose(model.predict_proba(X), NaiveBayesClassifier().fit(X, y).predict_proba(X))
    assert not hasattr(NaiveBayesClassifier(discretise=True), "partial_fit")


def test_partial_fit_refuses_what_the_first_call_did_not_declare():
    model = NaiveBayesClassifier().partial_fit([["a"], ["b"]], [0, 1])
    with pytest.raises(ValueError, match="holds 'c'"):
        model.partial_fit([["c"]], [0])
    with pytest.raises(ValueError, match="y holds 2"):
        model.partial_fit([["a"]], [2])


@pytest.mark.parametrize("discretise", [False, True])
def test_sparse_rows_give_what_dense_ones_do(discretise):
    sample = make_sample(3, 500, [0] * 6, decimals=0)
    X = np.c_[sample.X.matrix, np.zeros(500), np.full(500, 0.3)]
    weights = np.random.default_rng(0).uniform(size=500)
    dense, stored = (
        NaiveBayesClassifier(discretise).fit(Z, sample.y, weights) for Z in (X, sparse.coo_array(X))
    )
    X[:, -1] = 0
    assert_allclose(stored.predict_proba(sparse.csr_array(X)), dense.predict_proba(X))


@pytest.mark.parametrize("seed", weka_answers.SEEDS)
def test_discretised_matches_stored_weka(seed):
    train, test = weka_answers.make_case(seed)
    model = NaiveBayesClassifier(discretise=True).fit(*to_categorical(train))
    assert_allclose(
        model.predict_proba(to_categorical(test)[0]),
        weka_answers.load_stored(seed),
        atol=WEKA_TOLERANCE,
    )


@pytest.mark.skipif(not weka_answers.INSTALLED, reason="Weka is not installed")
@pytest.mark.parametrize(
    ("seed", "weighted"), [(101, False), (102, False), (103, False), (106, True)]
)
def test_discretised_matches_live_weka(seed, weighted):
    train, test = weka_answers.make_case(seed)
    if weighted:
        weights = np.random.default_rng(0).exponential(size=len(train))
        train = replace(train, weights=weights / weights.mean())
    model = NaiveBayesClassifier(discretise=True).fit(*to_categorical(train), train.weights)
    expected = weka_answers.run_weka(train, test)
    assert_allclose(model.predict_proba(to_categorical(test)[0]), expected, atol=WEKA_TOLERANCE)


@pytest.mark.parametrize("n_classes", [3, 7, 800])
def test_separate_classes_are_cut_apart_and_a_cut_goes_below(n_classes):
    y = np.repeat(np.arange(n_classes), 30)
    model = NaiveBayesClassifier(discretise=True).fit(y[:, None], y)
    cuts = model.cuts_[0]
    assert_array_equal(cuts, np.arange(n_classes - 1) + 0.5)
    assert_array_equal(model.predict(cuts[:, None]), np.arange(n_classes - 1))
    assert_array_equal(model.predict(cuts[:, None] + 1e-9), np.arange(1, n_classes))
    assert_allclose(model.predict_proba([[np.nan]]), 1 / n_classes)


def test_neighbouring_floats_are_cut_apart():
    low = np.nextafter(1, 2)
    X, y = np.repeat([[low], [np.nextafter(low, 2)]], 20, axis=0), np.repeat([0, 1], 20)
    assert NaiveBayesClassifier(discretise=True).fit(X, y).score(X, y) == 1
