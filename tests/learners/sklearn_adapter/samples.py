"""Small samples, and one fit through an estimator's family."""

import pickle
import tempfile
from functools import cache

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from bvdask.algorithms import resolve
from bvdask.core.family import TrainSize
from bvdask.datasets import from_memory
from bvdask.learners.sklearn_adapter import get_family


def make_sample(X, y, **options):
    with tempfile.TemporaryDirectory() as directory:
        dataset = from_memory(X, y, directory, **options)
        return dataset.take(np.arange(dataset.n_rows))


def fit_models(estimator, sample, size=None, seed=7):
    (models,) = get_family(estimator).fit(
        [estimator], sample, [TrainSize(size or len(sample), seed)]
    )
    return models


def fit_algorithm(estimator, sample, params):
    """Resolve, send as to a worker, and fit."""
    algorithm = resolve(estimator, params=params)
    family = pickle.loads(cloudpickle.dumps(algorithm.family))
    (models,) = family.fit([algorithm.estimator], sample, [TrainSize(len(sample), 0)])
    return models


def fit_clone(estimator, sample, size=None, seed=7):
    """The clone that was fitted."""
    return fit_models(estimator, sample, size, seed).models[0].estimator


def fit_and_predict(estimator, sample, size=None, seed=7):
    """The user's labels that a fit on the first rows predicts for all of them."""
    (codes,) = fit_models(estimator, sample, size, seed).predict(sample.X)
    return codes if sample.classes is None else np.array(sample.classes)[codes]


@cache
def make_blobs(labels=("fraud", "ok", "late"), absent=None):
    """X, y and their sample: 240 rows of overlapping classes; the first 90 lack `absent`."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(labels), size=240)
    if absent is not None:
        absent_code = labels.index(absent)
        codes[:90][codes[:90] == absent_code] = (absent_code + 1) % len(labels)
    X, y = rng.normal(size=(240, 3)) + codes[:, None], np.array(labels)[codes]
    return X, y, make_sample(X, y)


@cache
def make_people():
    """A frame with names, dtypes and missing values, its labels, and their sample."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 300).astype("int16"),
            "city": pd.Categorical(rng.choice(["Oslo", "Lima", "Pune", "Kobe", None], 300)),
            "entropy": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)),
            "job": pd.array(rng.choice(["cook", "vet"], 300), "str"),
        }
    )
    y = np.where(X["city"].isin(["Kobe", "Oslo"]) ^ (rng.random(300) < 0.05), "yes", "no")
    return X, y, make_sample(X, y)


class Spy(ClassifierMixin, BaseEstimator):
    """Records its arguments, and predicts its first class."""

    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        self.X_predict_ = X
        return np.full(X.shape[0], self.y_[0])


class NumericSpy(Spy):
    study_input = "numbers"
