"""Sharing work in a study changes no prediction."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

from bvdask.core.family import TrainSize
from bvdask.core.table import Sample
from bvdask.learners import ECOCClassifier, GaussianSVM, LevenbergMarquardtNetwork, PolynomialSVM
from tests.support import build_table

SEED = 7
COSTS = [0.0005, 0.01, 0.3, 1, 5, 100, 1000]


def make_grid(bases, bootstraps=(False, True)):
    return [
        ECOCClassifier(b, n_columns=15, bootstrap=bootstrap)
        for b in bases
        for bootstrap in bootstraps
    ]


GRIDS = {
    "gaussian": [
        *make_grid([GaussianSVM(2, C) for C in COSTS]),
        GaussianSVM(2, 5),
        ECOCClassifier(GaussianSVM(2, 5), n_columns=9, decoding="hamming", random_state=1),
    ],
    "polynomial": make_grid([PolynomialSVM(1, C) for C in COSTS]),
    "network": make_grid([LevenbergMarquardtNetwork(3, n) for n in (64, 2, 4, 16, 32)], [True]),
}


def make_data(rows=200):
    X, y = make_classification(rows, 6, n_informative=4, n_classes=4, flip_y=0.1, random_state=0)
    X[::9, 0], X[:, 5] = np.nan, np.where(X[:, 5] > 1, np.nan, X[:, 5] > 0)
    y = np.int32(y + (y > 1))  # Class 2 is declared, but absent.
    return X, y, Sample(build_table(X, [0, 0, 0, 0, 0, 2]), y, tuple(range(5)))


def fit_family(members, sample, *sizes):
    (family,) = {member.study_family() for member in members}
    return list(family.fit(members, sample, [TrainSize(size, SEED) for size in sizes]))


def get_scores(models, X):
    return {index: block for index, _, block in models.iter_scores(X)}


@pytest.mark.parametrize("members", GRIDS.values(), ids=GRIDS)
def test_a_family_predicts_as_separate_fits_do(members):
    X, y, sample = make_data()
    for size, models in zip((40, 100), fit_family(members, sample, 40, 100), strict=True):
        predictions = pickle.loads(pickle.dumps(models)).predict(sample.X)
        for member, predicted in zip(members, predictions, strict=True):
            separate = clone(member).set_params(nominal={5: 2})
            if separate.get_params().get("random_state", 0) is None:
                separate.set_params(random_state=SEED)
            np.testing.assert_array_equal(predicted, separate.fit(X[:size], y[:size]).predict(X))
        assert len(models.seconds) == len(models.sizes) == len(members)
        assert len({row.tobytes() for row in predictions}) > 3


@pytest.mark.parametrize("members", GRIDS.values(), ids=GRIDS)
def test_any_subset_of_members_gets_the_same_scores_to_the_last_bit(members):
    X, _, sample = make_data()
    expected, rng = get_scores(*fit_family(members, sample, 100), X), np.random.default_rng(0)
    for size in (1, 1, 2, 3, 4):
        chosen = rng.permutation(len(members))[:size]
        for index, actual in get_scores(
            *fit_family([members[index] for index in chosen], sample, 100), X
        ).items():
            np.testing.assert_array_equal(actual, expected[chosen[index]])


@pytest.mark.parametrize("members", GRIDS.values(), ids=GRIDS)
def test_predictions_do_not_depend_on_the_batches(members, monkeypatch):
    *_, sample = make_data()
    (models,) = fit_family(members, sample, 100)
    expected = models.predict(sample.X)
    monkeypatch.setattr("bvdask.learners.ecoc.ensembles._BLOCK_VALUES", 700)
    np.testing.assert_array_equal(models.predict(sample.X), expected)


def test_work_that_shares_nothing_is_in_separate_families():
    svms = make_grid([GaussianSVM(1), GaussianSVM(2), PolynomialSVM(1), PolynomialSVM(2)])
    networks = make_grid([LevenbergMarquardtNetwork(2), LevenbergMarquardtNetwork(4)])
    assert len({member.study_family() for member in svms}) == 4
    assert len({member.study_family() for member in networks}) == 4


@pytest.mark.parametrize(
    "base",
    [GaussianSVM(2, 0.01), PolynomialSVM(2, 0.001), LevenbergMarquardtNetwork(60, 1)],
    ids=repr,
)
def test_footprint_bounds_the_memory_used_and_is_near_it(base):
    members, (*_, sample) = make_grid([base], [False]), make_data(3000)
    fit_family(members, sample, 20)[0].predict(sample.X[:5])  # Compiling is not counted.
    footprint = members[0].study_family().footprint(members, sample.X.layout, 5, 3000)
    tracemalloc.start()
    try:
        (models,) = fit_family(members, sample, 3000)
        fitting = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        models.predict_responses(sample.X, ["probability", "decision_value"])
        predicting = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert footprint.working / 4 < fitting < footprint.working
    assert predicting < footprint.models


def test_a_given_generator_makes_the_same_code_for_any_set_of_train_sizes():
    X, _, sample = make_data()
    member = ECOCClassifier(GaussianSVM(), n_columns=5, random_state=np.random.RandomState(0))
    together, separate = (
        fit_family([member], sample, 40, 100)[1],
        fit_family([member], sample, 100)[0],
    )
    np.testing.assert_array_equal(get_scores(together, X)[0], get_scores(separate, X)[0])
