"""`external_memory` against each library's own fit in memory."""

import multiprocessing
import os
import pickle
import signal
import time
from functools import cache

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from bvdask import learning_curves
from bvdask.algorithms import expand_grid, resolve
from bvdask.core.errors import UserError
from bvdask.datasets.waveform import LAYOUT
from bvdask.learners import external_memory
from tests.learners.sklearn_adapter.samples import (
    fit_algorithm,
    fit_and_predict,
    fit_models,
    make_blobs,
    make_sample,
)

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")

XGBOOST = {"n_estimators": 4, "n_jobs": 1, "max_depth": 3}
LIGHTGBM = {"n_estimators": 4, "n_jobs": 1, "verbose": -1}
CLASSIFIERS = [xgboost.XGBClassifier(**XGBOOST), lightgbm.LGBMClassifier(**LIGHTGBM)]
REGRESSORS = [xgboost.XGBRegressor(**XGBOOST), lightgbm.LGBMRegressor(**LIGHTGBM)]
LIBRARIES = ["xgboost", "lightgbm"]


@cache
def make_table():
    """A frame, its targets and weights. With few distinct values, the quantile sketch is exact."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 500),
            "city": pd.Categorical(rng.choice(["Oslo", "Lima", "Pune", "Kobe", None], 500)),
            "score": np.where(rng.random(500) < 0.2, np.nan, rng.integers(-9, 9, 500)),
            "rare": (np.arange(500) % 50 == 0).astype(float),
        }
    )
    X.loc[:150, "city"] = X["city"].where(X["city"] != "Pune")  # The first block lacks a category.
    target = X["age"] / 30 + X["city"].isin(["Kobe", "Pune"]) + X["score"].isna() + 3 * X["rare"]
    return X, target.to_numpy() + rng.normal(size=500) / 3, rng.integers(1, 5, 500) / 2


def predict_probabilities(models, sample):
    models = pickle.loads(pickle.dumps(models))
    return models.predict_responses(sample.X, ["probability"])["probability"]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=LIBRARIES)
def test_classifier_equals_the_fit_in_memory(estimator, class_count):
    X, target, weights = make_table()
    codes = pd.qcut(target, class_count, labels=False)
    sample = make_sample(X, np.array(["a", "b", "c"])[codes], sample_weight=weights)
    expected = clone(estimator).fit(X, codes, sample_weight=weights).predict_proba(X)
    models = fit_models(external_memory(estimator, 120), sample)
    columns = np.argsort(sample.classes)
    assert_allclose(predict_probabilities(models, sample)[0][:, columns], expected, atol=1e-6)
    direct = external_memory(estimator, 120).fit(X, codes, sample_weight=weights)
    assert_allclose(direct.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("estimator", REGRESSORS, ids=LIBRARIES)
def test_regressor_equals_the_fit_in_memory(estimator):
    X, target, weights = make_table()
    numbers = sparse.csr_array(X.drop(columns="city").fillna(0).to_numpy())
    for table in (X, numbers):
        expected = clone(estimator).fit(table, target, sample_weight=weights).predict(table)
        sample = make_sample(table, target, sample_weight=weights, task="regression")
        assert_allclose(fit_and_predict(external_memory(estimator, 120), sample), expected, 1e-5)


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=LIBRARIES)
def test_class_that_the_sample_lacks_has_probability_zero(estimator):
    sample = make_blobs(absent="late")[2]
    actual = predict_probabilities(fit_models(external_memory(estimator, 25), sample, 90), sample)
    assert not actual[..., sample.classes.index("late")].any()
    assert_allclose(actual, predict_probabilities(fit_models(estimator, sample, 90), sample), 1e-5)


def compute_cubic_gradients(y_true, y_pred):
    return (y_pred - y_true) ** 3, 3 * (y_pred - y_true) ** 2 + 1


@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        (CLASSIFIERS[0], {"objective": "multi:softmax"}),
        (CLASSIFIERS[0], {"multi_strategy": "multi_output_tree"}),
        (CLASSIFIERS[0], {"missing": 0.0}),
        (CLASSIFIERS[0], {"subsample": 0.5}),
        (CLASSIFIERS[0], {"rate_drop": 0.5}),
        (CLASSIFIERS[0], {"feature_weights": np.r_[1, 1, 9, 1.0], "colsample_bynode": 0.5}),
        (REGRESSORS[0], {"objective": compute_cubic_gradients}),
        (REGRESSORS[0], {"objective": "reg:absoluteerror"}),
        (REGRESSORS[0], {"monotone_constraints": {"age": -1}}),
        (REGRESSORS[0], {"callbacks": [xgboost.callback.LearningRateScheduler([1, 0, 1, 0])]}),
        (CLASSIFIERS[1], {"class_weight": "balanced"}),
        (CLASSIFIERS[1], {"class_weight": {2: 5}}),
        (REGRESSORS[1], {"min_child_samples": 2}),
        (REGRESSORS[1], {"subsample_for_bin": 100}),
        (REGRESSORS[1], {"linear_tree": True}),
        (REGRESSORS[1], {"max_bin": 4}),
        (REGRESSORS[1], {"objective": compute_cubic_gradients}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else type(value).__name__,
)
def test_parameters_act_as_in_memory(estimator, params):
    X, target, _ = make_table()
    y = np.digitize(target, [2, 3]) if estimator in CLASSIFIERS else target
    method = "predict_proba" if estimator in CLASSIFIERS else "predict"
    estimator = clone(estimator).set_params(random_state=3, **params)
    expected = getattr(clone(estimator).fit(X, y), method)(X)
    actual = getattr(external_memory(estimator, 120).fit(X, y), method)(X)
    assert_allclose(actual, expected, atol=1e-5)


def test_max_bin_limits_xgboost_thresholds():
    X, target, _ = make_table()
    model = external_memory(clone(REGRESSORS[0]).set_params(max_bin=3), 120).fit(X[["age"]], target)
    assert len(set(model.predict(X[["age"]]))) == 3


def test_fit_params_reach_lightgbm():
    X, target, weights = make_table()
    X, y = X[["age", "rare"]].to_numpy() % 7, target > 2
    params = {"categorical_feature": [0], "sample_weight": weights}
    sample = make_sample(X, y)
    actual = fit_algorithm(external_memory(CLASSIFIERS[1], 120), sample, params)
    expected = fit_algorithm(CLASSIFIERS[1], sample, params)
    assert_allclose(predict_probabilities(actual, sample), predict_probabilities(expected, sample))


def test_shards_continue_training_in_turn():
    X, target, _ = make_table()
    X, y = X.assign(age=X["age"] // 10), np.digitize(target, [2, 3])
    half = clone(CLASSIFIERS[0]).set_params(n_estimators=2)
    first = clone(half).fit(X[:250], y[:250])
    expected = half.fit(X[250:], y[250:], xgb_model=first.get_booster())
    model = external_memory(CLASSIFIERS[0], 120, shard_rows=300).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="5 shards, but there are only 4 boosting rounds"):
        external_memory(CLASSIFIERS[0], 100, shard_rows=100).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "params", "message"),
    [
        ("c45", None, "but got C45Classifier"),
        ("xgboost.XGBRanker()", None, "but got XGBRanker"),
        ("xgboost.XGBClassifier(tree_method='exact')", None, "tree_method='exact'"),
        ("xgboost.XGBClassifier(booster='gblinear')", None, "booster='gblinear'"),
        ("xgboost.XGBClassifier(early_stopping_rounds=5)", None, "early stopping"),
        ("lightgbm.LGBMClassifier(n_iter_no_change=5)", None, "early stopping"),
        ("lightgbm.LGBMClassifier(), shard_rows=100000", None, "only to XGBoost"),
        ("xgboost.XGBClassifier(), shard_rows=10", None, "at least block_rows=65,536"),
        ("xgboost.XGBClassifier()", {"base_margin": [0]}, "cannot pass 'base_margin'"),
    ],
)
def test_unsupported_parameters_are_refused_before_any_fit(arguments, params, message):
    with pytest.raises(UserError, match=message):
        resolve(f"external_memory({arguments})", params=params)


def test_fingerprint_follows_the_wrapper_and_its_estimator():
    spec = "external_memory(xgboost.XGBClassifier())"
    grid = {"estimator__max_depth": [2, 3], "shard_rows": ["None", 10**6]}
    members = expand_grid("boost", spec, grid)
    assert len({member.fingerprint for member in members}) == 4
    wrapped = resolve(external_memory(xgboost.XGBClassifier(max_depth=2)))
    assert wrapped.fingerprint == members[0].fingerprint


def test_footprint_counts_every_row_and_class_of_a_shard():
    def estimate_bytes(class_count, size, **options):
        member = external_memory(xgboost.XGBClassifier(), **options)
        return member.study_family().footprint([member], LAYOUT, class_count, size).working

    size = 2**24
    assert estimate_bytes(3, size) > 87 * size  # The peak that XGBoost 3.4 was measured to reach.
    # A float32 prediction, gradient and hessian for each further class.
    assert estimate_bytes(10, size) - estimate_bytes(3, size) >= 7 * 12 * size
    assert estimate_bytes(3, size, shard_rows=size // 8) < estimate_bytes(3, size) / 4


def test_study_from_spilled_blocks_resumes_to_the_in_memory_predictions(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.engine.worker.spill.BUCKET_BYTES", 4000)
    X, target, _ = make_table()
    algorithms = dict(zip(LIBRARIES, CLASSIFIERS, strict=True))
    algorithms |= {f"external {name}": external_memory(x, 70) for name, x in algorithms.items()}
    options = {"sizes": [200], "out": tmp_path / "out", "executor": "serial", "progress": False}
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()
    with dask.config.set({"temporary-directory": str(cache_directory)}):
        for run_count in (1, 2):
            cube = learning_curves(algorithms, X, target > 2, runs=run_count, **options)
    assert (cube["status"] == "done").all()
    for name in LIBRARIES:
        predictions = cube["prediction"].sel(algorithm=[name, f"external {name}"])
        assert_array_equal(*predictions.transpose("algorithm", ...).values)
    assert not list(cache_directory.iterdir())


class KillProcess(xgboost.callback.TrainingCallback):
    """Records the files in `directory` after the first round, then kills its process."""

    def __init__(self, directory):
        self.directory = directory

    def after_iteration(self, *_):
        names = [path.name for path in (self.directory / "cache").rglob("*")]
        (self.directory / "names.txt").write_text(" ".join(names))
        os.kill(os.getpid(), signal.SIGKILL)


def fit_until_killed(directory):
    estimator = clone(REGRESSORS[0]).set_params(callbacks=[KillProcess(directory)])
    with dask.config.set({"temporary-directory": str(directory / "cache")}):
        external_memory(estimator, 120).fit(*make_table()[:2])


def test_cache_is_removed_when_the_process_is_killed(tmp_path):
    (tmp_path / "cache").mkdir()
    process = multiprocessing.get_context("spawn").Process(target=fit_until_killed, args=[tmp_path])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert ".page" in (tmp_path / "names.txt").read_text()
    deadline = time.monotonic() + 30
    while any((tmp_path / "cache").iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not list((tmp_path / "cache").iterdir())
