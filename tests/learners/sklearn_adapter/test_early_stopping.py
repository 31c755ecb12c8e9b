"""Boosters that stop early, against a plain fit with the documented validation set."""

import pickle
from dataclasses import replace
from math import ceil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from bvdask.core.traversal import get_final_step
from bvdask.learners.sklearn_adapter.early_stopping import select_validation_rows
from tests.learners.sklearn_adapter.samples import (
    fit_algorithm,
    fit_clone,
    fit_models,
    make_blobs,
    make_people,
    make_sample,
)

catboost = pytest.importorskip("catboost")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

WEIGHTS = np.random.default_rng(3).exponential(size=240)
COMMON = {"n_estimators": 40, "learning_rate": 0.8, "random_state": 0, "early_stopping_rounds": 2}
XGBOOST = xgboost.XGBClassifier(n_jobs=1, **COMMON)
LIGHTGBM = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **COMMON)
CATBOOST = catboost.CatBoostClassifier(
    thread_count=1, verbose=0, allow_writing_files=False, **COMMON
)
each_booster = pytest.mark.parametrize(
    "booster", [XGBOOST, LIGHTGBM, CATBOOST], ids=lambda x: type(x).__name__
)


def hold_out_rows(y):
    is_held_out = np.zeros(len(y), bool)
    for label in set(y):
        rows = np.flatnonzero(y == label)
        is_held_out[rows[1:][-ceil(len(rows) / 10) :]] = True
    return is_held_out


def fit_plain(booster, X, y, weights, is_held_out):
    codes = np.unique(y, return_inverse=True)[1]
    X_val, y_val, val_weights = X[is_held_out], codes[is_held_out], weights[is_held_out]
    if booster is XGBOOST:
        params = {"eval_set": [(X_val, y_val)], "sample_weight_eval_set": [val_weights]}
    elif booster is LIGHTGBM:
        params = {"eval_X": X_val, "eval_y": y_val, "eval_sample_weight": [val_weights]}
    else:
        params = {"eval_set": catboost.Pool(X_val, y_val, weight=val_weights)}
    rows = ~is_held_out
    return clone(booster).fit(X[rows], codes[rows], sample_weight=weights[rows], **params)


@each_booster
@pytest.mark.parametrize("wrapper", ["none", "pipeline", "search"])
def test_early_stopping_equals_a_plain_fit(booster, wrapper, capsys):
    X, y, sample = make_blobs()
    is_held_out, estimator, X_scaled = hold_out_rows(y), booster, X
    if wrapper != "none":
        estimator = Pipeline([("scale", StandardScaler()), ("model", booster)])
        X_scaled = StandardScaler().fit(X[~is_held_out]).transform(X)
    if wrapper == "search":
        estimator = GridSearchCV(estimator, {"scale__copy": [True]}, cv=2, scoring="accuracy")
    models = fit_models(estimator, replace(sample, weights=WEIGHTS))
    assert not capsys.readouterr().out
    assert_array_equal(
        pickle.loads(pickle.dumps(models)).predict(sample.X), models.predict(sample.X)
    )
    fitted = models.models[0].estimator
    plain = fit_plain(booster, X_scaled, y, WEIGHTS, is_held_out)
    assert_allclose(fitted.predict_proba(X), plain.predict_proba(X_scaled))
    assert get_final_step(fitted).evals_result_ == plain.evals_result_
    assert len(next(iter([*plain.evals_result_.values()][-1].values()))) < 40


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_callback_in_params(is_routed):
    X, y, sample = make_blobs()
    with config_context(enable_metadata_routing=is_routed):
        booster = clone(LIGHTGBM).set_params(early_stopping_rounds=None)
        estimator = Pipeline(
            [("model", booster.set_fit_request(callbacks=True) if is_routed else booster)]
        )
        name = "callbacks" if is_routed else "model__callbacks"
        models = fit_algorithm(
            estimator, sample, {name: [lightgbm.early_stopping(2, verbose=False)]}
        )
    plain = fit_plain(LIGHTGBM, X, y, np.ones(240), hold_out_rows(y))
    assert_allclose(models.models[0].estimator.predict_proba(X), plain.predict_proba(X))


@pytest.mark.filterwarnings("ignore:The argument .eval_set. is deprecated")
def test_a_users_validation_set_is_left_alone():
    X, y, sample = make_blobs()
    params = {"eval_set": [(X[:30], y[:30])]}
    fitted = fit_algorithm(LIGHTGBM, sample, params).models[0].estimator
    assert fitted.evals_result_ == clone(LIGHTGBM).fit(X, y, **params).evals_result_


@each_booster
@pytest.mark.parametrize("labels", ["ab", "aab", "abcaa"])
def test_samples_too_small_to_validate_every_class(booster, labels):
    sample = make_sample(np.arange(len(labels), dtype=float)[:, None], np.array(list(labels)))
    fitted = fit_clone(booster, sample)
    assert len(fitted.classes_) == len(set(labels))


@pytest.mark.parametrize("booster", [LIGHTGBM, CATBOOST], ids=lambda x: type(x).__name__)
def test_categorical_columns(booster):
    _, _, sample = make_people()
    assert (fit_models(booster, sample).predict(sample.X) == sample.y).mean() > 0.9


@pytest.mark.parametrize("booster", [LIGHTGBM, CATBOOST], ids=lambda x: type(x).__name__)
def test_validation_with_the_users_labels(booster):
    X, y, sample = make_blobs()
    fitted = fit_clone(Pipeline([("f", FunctionTransformer(lambda X: X)), ("m", booster)]), sample)
    plain = fit_plain(booster, X, y, np.ones(240), hold_out_rows(y))
    assert fitted.classes_.tolist() == sorted(set(y))
    assert_allclose(fitted.predict_proba(X), plain.predict_proba(X))


def test_regression_validates_on_the_last_tenth():
    X, _, _ = make_blobs()
    y = X.sum(axis=1) + WEIGHTS
    plain = xgboost.XGBRegressor(n_jobs=1, **COMMON).fit(
        X[:216], y[:216], eval_set=[(X[216:], y[216:])]
    )
    fitted = fit_clone(plain, make_sample(X, y, task="regression"))
    assert_array_equal(fitted.predict(X), plain.predict(X))


def test_validation_rows_are_whole_groups_with_weight():
    sample = make_sample(np.zeros((9, 1)), np.array(list("aabababac")))
    sample = replace(sample, groups=np.array([5, 1, 2, 3, 4, 1, 4, 0, 3]))
    # Of class a, group 0 is last; of class b, group 4. Group 3 holds the only c.
    assert np.flatnonzero(select_validation_rows(sample)).tolist() == [4, 6, 7]
    sample = replace(sample, weights=(np.arange(9) != 7).astype(float))
    assert np.flatnonzero(select_validation_rows(sample)).tolist() == [4, 6]
