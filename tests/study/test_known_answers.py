"""The advice of whole studies, against the truth of a generator or of plain scikit-learn fits."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import bvdask
from bvdask.diagnosis import portfolio
from bvdask.report import terminal_text
from bvdask.stats import analyse
from tests.support import require_mirror

OPTIONS = {"executor": "serial", "progress": False, "runs": 2}


@pytest.fixture(autouse=True)
def omit_ensemble_references(monkeypatch):
    """They would take most of the time, and win in none of these cases."""
    list_references = portfolio.list_references

    def list_other_references(*arguments):
        omitted = ("gradient_boosting", "extra_trees")
        return [model for model in list_references(*arguments) if model.name not in omitted]

    monkeypatch.setattr(portfolio, "list_references", list_other_references)


def make_gaussian_classes(row_count, column_count, distance, positive_share=0.5, seed=0):
    """With equal shares, the Bayes accuracy is `norm.cdf(distance / 2)`."""
    rng = np.random.default_rng(seed)
    y = (rng.random(row_count) < positive_share).astype(int)
    shift = y[:, None] * distance / np.sqrt(column_count)
    return rng.normal(size=(row_count, column_count)) + shift, y


@pytest.mark.parametrize(
    ("source", "runs", "best_error"),  # Of a linear model or an SVM in plain cross-validation.
    [("waveform:3000", 2, 0.132), ("digits", 4, 0.021), ("breast-cancer", 2, 0.031)],
)
def test_the_default_studys_best_learner_needs_a_different_model(source, runs, best_error):
    """On digits the two gains are close, so it has more runs."""
    options = OPTIONS | {"runs": runs, "references": True}
    cube = bvdask.learning_curves("multiboost", source, **options)
    row = cube.bv.advice().iloc[0]
    assert row["verdict"] == "different_model"
    assert row["alternative"] in ("linear", "rbf_kernel")
    assert row["model_gain_low"] < row["expected_error"] - best_error < row["model_gain_high"]


def test_a_rare_class_that_a_model_is_still_learning_is_no_plateau():
    require_mirror()
    lightgbm = pytest.importorskip("lightgbm")
    path = next(Path(os.environ["BVDASK_MIRROR"], "census-income").glob("*.data*"))
    table = pd.read_csv(path, header=None, nrows=40_000)
    y = table.pop(41).str.contains("+", regex=False).to_numpy()
    is_kept = ~y | (np.arange(len(y)) % 3 == 0)  # This leaves 2% of positives.
    X, y = table.select_dtypes("number").to_numpy()[is_kept], y[is_kept]
    model = lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1)
    result = bvdask.diagnose(model, X[:4_000], y[:4_000], **OPTIONS)
    scores = [
        average_precision_score(y[16_000:], model.fit(X[:n], y[:n]).predict_proba(X[16_000:])[:, 1])
        for n in (4_000, 16_000)
    ]
    assert (result.scoring, result.verdict) == ("average_precision", "more_data")
    assert result.advice["gain_4x_low"] < scores[1] - scores[0] < result.advice["gain_4x_high"]


def test_a_constant_model_is_not_best_on_a_rare_class():
    X, y = make_gaussian_classes(2_000, 2, distance=2.45, positive_share=0.02)
    models = {"dummy": DummyClassifier(), "balanced": LogisticRegression(class_weight="balanced")}
    cubes = {"data": bvdask.learning_curves(models, X, y, sizes=[600, 1_200], **OPTIONS)}
    analysis = analyse(cubes)
    advice = analysis.advice
    assert advice["error"].idxmin() == 0
    assert advice["score"].tolist() == pytest.approx([0.5, norm.cdf(2.45 / 2)], abs=0.05)
    assert advice["alternative"].tolist() == ["balanced", ""]
    assert "balanced has the highest balanced accuracy" in " ".join(
        terminal_text(analysis, cubes).split()
    )


def test_gains_count_from_all_the_rows_and_respect_the_bayes_error():
    best_accuracy = 0.785
    X, y = make_gaussian_classes(30_000, 40, distance=2 * norm.ppf(best_accuracy))
    result = bvdask.diagnose(LogisticRegression(), X[:1_500], y[:1_500], **OPTIONS)
    true_score = LogisticRegression().fit(X[:1_500], y[:1_500]).score(X[1_500:], y[1_500:])
    advice = result.advice
    assert (advice["rows_owned"], advice["size"]) == (1_500, 1_000)
    assert advice["expected_score_low"] < true_score < advice["expected_score_high"]
    assert advice["gain_4x"] == pytest.approx(best_accuracy - true_score, abs=0.01)
    assert advice["score_4x_low"] < best_accuracy
    assert result.verdict == "plateau"
    assert result.estimate_rows(0.9)[0] == np.inf


class NoiseRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.coef_ = np.random.default_rng(self.random_state).normal(0, 5, X.shape[1])
        return self

    def predict(self, X):
        return X @ self.coef_


@pytest.mark.parametrize("references", [False, True])
def test_seed_variance_is_not_offered_as_a_gain_of_more_data(references):
    """The seed causes 25 / 26 of this model's error, and the training rows none."""
    X = np.random.default_rng(0).normal(size=(200, 50))
    cube = bvdask.learning_curves(
        NoiseRegressor(), X, X.sum(axis=1), references=references, **OPTIONS | {"runs": 4}
    )
    row = cube.bv.advice().iloc[0]
    assert row["verdict"] != "more_data"
    if references:
        assert row["seed_variance"] / row["error"] == pytest.approx(25 / 26, abs=0.15)
        assert row["removable_low"] == 0 <= row["removable"] < row["seed_variance"] / 3
    else:
        assert np.isnan(row["removable"])
