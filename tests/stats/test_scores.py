"""`cube.bv.score` against plain scikit-learn loops over the same rows."""

import inspect
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import get_scorer, make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import bvdask
from bvdask import UserError, from_predictions
from bvdask.stats import evaluators, folds, scores
from bvdask.stats.selection import CubeSelection

ROWS, RUNS, FOLDS = 150, 2, 2
# Declared in an order that is not the sorted one, which scikit-learn's columns have.
CLASSES = {"binary": [1, 0], "text": ["yes", "no"], "multiclass": ["c", "a", "b"], "regression": []}
REGRESSION_ONLY = {
    name
    for name in metrics.get_scorer_names()
    if get_scorer(name)._score_func.__module__.endswith("_regression")
}
BINARY_ONLY = {
    *("f1", "precision", "recall", "jaccard", "roc_auc"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
}
TOLERANCE = 1e-5  # Probabilities are stored as float32.


class Study(NamedTuple):
    cube: xr.Dataset
    X: Any
    y: Any
    weight: Any
    fits: list[tuple[Any, Any]]
    """Each model, with the mask of the rows that test it."""

    def score_in_loop(self, scorer, rows=True):
        weight = self.weight if "sample_weight" in self.cube else None
        values = []
        for model, is_tested in self.fits:
            mask = is_tested & rows
            arguments = {} if weight is None else {"sample_weight": weight[mask]}
            with warnings.catch_warnings(action="ignore"):
                values.append(get_scorer(scorer)(model, self.X[mask], self.y[mask], **arguments))
        return np.nanmean(values)


@cache
def make_study(kind, weighted=False):
    rng, classes = np.random.default_rng(0), CLASSES[kind]
    X, weight = rng.normal(size=(ROWS, 3)), rng.uniform(0.2, 3, ROWS)
    if classes:
        y = np.array(classes)[(X + rng.normal(size=X.shape))[:, : len(classes)].argmax(axis=1)]
    else:
        y = np.exp(X[:, 0] / 2) * rng.gamma(5, size=ROWS)
    test_fold = np.array([rng.permutation(ROWS) % FOLDS for _ in range(RUNS)])
    prediction, probability = np.empty((RUNS, ROWS), y.dtype), np.empty((RUNS, ROWS, len(classes)))
    fits = []
    for run, fold in np.ndindex(RUNS, FOLDS):
        mask = test_fold[run] == fold
        # Four neighbours tie many probabilities.
        model = (KNeighborsClassifier(4) if classes else PoissonRegressor()).fit(X[~mask], y[~mask])
        fits.append((model, mask))
        prediction[run, mask] = model.predict(X[mask])
        if classes:
            columns = np.searchsorted(model.classes_, classes)
            probability[run, mask] = model.predict_proba(X[mask])[:, columns]
    cube = from_predictions(
        prediction,
        pd.Categorical(y, classes) if classes else y,
        probabilities=probability if classes else None,
        sample_weight=weight if weighted else None,
    )
    cube = cube.assign(test_fold=(("run", "instance"), test_fold))
    region = np.where(X[:, 2] > 0, "north", "south")
    return Study(cube.assign_coords(region=("instance", region)), X, y, weight, fits)


def list_suitable_names(kind, weighted):
    for name in metrics.get_scorer_names():
        parameters = inspect.signature(get_scorer(name)._score_func).parameters
        takes_weights = "sample_weight" in parameters and (kind == "binary" or "ovo" not in name)
        is_unsuitable = name.endswith("_samples") or (kind == "multiclass" and name in BINARY_ONLY)
        suits_task = (name in REGRESSION_ONLY) == (kind == "regression")
        if suits_task and not is_unsuitable and (takes_weights or not weighted):
            yield name


def compute_cost(y_true, y_pred, sample_weight=None):
    return np.average((y_true == "yes") & (y_pred == "no"), weights=sample_weight)


def assert_equal_to_loop(study, scorers):
    result = study.cube.bv.score(scorers).squeeze(["algorithm", "size"])
    for name, scorer in zip(result["scoring"].values, scorers, strict=True):
        score, low, high = (result[key].sel(scoring=name).item() for key in list(result)[:3])
        assert score == pytest.approx(study.score_in_loop(scorer), TOLERANCE), name
        assert low <= score <= high, name


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_every_named_scorer_equals_a_plain_loop(kind, weighted):
    assert_equal_to_loop(make_study(kind, weighted), list(list_suitable_names(kind, weighted)))


PROBABILITY = {"response_method": "predict_proba"}
SCORERS_WITH_ARGUMENTS = {
    "text": [
        *("roc_auc", "neg_log_loss", "f1_macro"),
        make_scorer(metrics.fbeta_score, beta=2, pos_label="no"),
        make_scorer(metrics.average_precision_score, pos_label="no", **PROBABILITY),
        make_scorer(metrics.brier_score_loss, pos_label="no", scale_by_half=False, **PROBABILITY),
        make_scorer(metrics.roc_auc_score, max_fpr=0.3, **PROBABILITY),
        make_scorer(compute_cost, greater_is_better=False),
    ],
    "multiclass": [
        make_scorer(metrics.cohen_kappa_score),
        make_scorer(metrics.zero_one_loss, greater_is_better=False),
        make_scorer(metrics.balanced_accuracy_score, adjusted=True),
        make_scorer(metrics.recall_score, labels=["a", "c"], average="macro"),
        make_scorer(metrics.top_k_accuracy_score, k=1, **PROBABILITY),
        make_scorer(metrics.average_precision_score, average="weighted", **PROBABILITY),
        make_scorer(metrics.log_loss, normalize=False, greater_is_better=False, **PROBABILITY),
    ],
    "regression": [
        make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False),
        make_scorer(metrics.d2_pinball_score, alpha=0.9),
        make_scorer(metrics.mean_tweedie_deviance, power=1.5, greater_is_better=False),
        make_scorer(metrics.mean_tweedie_deviance, power=-1, greater_is_better=False),
    ],
}


@pytest.mark.parametrize("kind", SCORERS_WITH_ARGUMENTS)
def test_scorers_with_arguments_equal_a_plain_loop(kind):
    assert_equal_to_loop(make_study(kind, weighted=True), SCORERS_WITH_ARGUMENTS[kind])


def test_common_metrics_are_not_called_for_each_fold(monkeypatch):
    monkeypatch.delattr(evaluators.FoldEvaluator, "_call")
    names = ["accuracy", "f1", "neg_log_loss", "roc_auc", "average_precision", "neg_brier_score"]
    assert make_study("binary").cube.bv.score(names).score.notnull().all()


@pytest.mark.parametrize("name", ["f1_macro", "neg_log_loss", "roc_auc"])
def test_replicates_are_the_scores_without_each_row(name):
    study = make_study("binary", weighted=True)
    meter = scores.ScoreMeter(CubeSelection(study.cube), is_strict=True)
    (metric,) = scores.resolve_metrics(name)
    replicates = metric.best_score - meter.measure_scores(metric).shortfall.ravel()
    # With fewer rows than bins, each row is a bin.
    expected = [study.score_in_loop(name, np.arange(ROWS) != row) for row in range(5)]
    np.testing.assert_allclose(replicates[1:6], expected, TOLERANCE)


def test_the_interval_of_accuracy_is_that_of_the_error():
    cube = make_study("multiclass").cube
    score, terms = cube.bv.score(), cube.bv.decompose(intervals=True)
    np.testing.assert_allclose(score.score, 1 - terms.error)
    np.testing.assert_allclose(score.score_low, 1 - terms.error_high, atol=1e-3)
    assert score.train_score.isnull().all()


def test_a_fold_that_lacks_a_class_is_scored_where_the_metric_is_defined():
    study = make_study("binary")
    kept = (study.y == 0) | ~study.fits[0][1]
    result = study.cube.isel(instance=kept).bv.score(["roc_auc", "average_precision", "f1_macro"])
    expected = [study.score_in_loop(name, kept) for name in result["scoring"].values]
    np.testing.assert_allclose(result.score.values.ravel(), expected)
    log_loss = make_scorer(metrics.log_loss, labels=[0, 1], **PROBABILITY)
    score = study.cube.isel(instance=kept).bv.score("neg_log_loss").score.item()
    assert -score == pytest.approx(study.score_in_loop(log_loss, kept))


def test_probabilities_that_float32_rounds_to_one_keep_their_order():
    tails = np.array([1e-9, 1e-10, 1e-11, 1e-12])
    probability = np.stack([tails, 1 - tails], axis=-1).astype(np.float32)
    cube = from_predictions([[1] * 4], [0, 0, 1, 1], probabilities=probability[None])
    assert cube.bv.score("roc_auc").score.item() == 1


def test_r2_is_precise_far_from_zero():
    y = 1e9 + np.arange(20.0)
    cube = from_predictions([y + 0.5], y)
    assert cube.bv.score("r2").score.item() == pytest.approx(metrics.r2_score(y, y + 0.5))


def test_a_prediction_outside_the_domain_of_a_metric_gives_nan():
    cube = from_predictions([[1.5, 2.5], [1.5, -1.0]], [1.5, 2.0])
    assert np.isnan(cube.bv.score("neg_mean_poisson_deviance").score.item())


@pytest.mark.parametrize("name", ["f1", "roc_auc", "neg_log_loss", "adjusted_rand_score"])
def test_slices_and_masks_equal_a_loop_over_their_rows(name):
    study = make_study("binary")
    by_region = study.cube.bv.score(name, by="region")
    for region in ("north", "south"):
        is_inside = study.cube.region == region
        expected = pytest.approx(study.score_in_loop(name, is_inside.values))
        assert by_region.score.sel(region=region).item() == expected
        assert study.cube.where(is_inside).bv.score(name).score.item() == expected


def test_each_class_is_scored_against_the_rest():
    study = make_study("multiclass", weighted=True)
    result = study.cube.bv.score(["precision_macro", "accuracy", "roc_auc_ovr"], by="class")
    for code, label in enumerate(result.class_name.values):
        one_class = {"labels": [label], "average": "macro"}

        def compute_auc(y, probability, sample_weight, label=label):
            column = probability[:, "abc".index(label)]
            return metrics.roc_auc_score(y == label, column, sample_weight=sample_weight)

        scorers = [
            make_scorer(metrics.precision_score, **one_class),
            make_scorer(metrics.recall_score, **one_class),
            make_scorer(compute_auc, **PROBABILITY),
        ]
        expected = list(map(study.score_in_loop, scorers))
        np.testing.assert_allclose(result.score.values[:, code].ravel(), expected)
    with pytest.raises(UserError, match="no value for one class"):
        study.cube.bv.score("matthews_corrcoef", by="class")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.integers(15, ROWS),
    st.integers(1, RUNS),
    st.integers(1, 3),
    st.sampled_from([None, "region"]),
    st.sampled_from([1, 20_000, 2**25]),
)
def test_rechunking_changes_no_score(instances, runs, classes, by, batch_bytes):
    cube, names = make_study("multiclass", True).cube, ["f1_macro", "neg_log_loss", "roc_auc_ovr"]
    expected = cube.bv.score(names, by=by)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folds, "_MAX_BATCH_BYTES", batch_bytes)
        chunked = cube.chunk(instance=instances, run=runs, class_code=classes)
        xr.testing.assert_allclose(chunked.bv.score(names, by=by), expected)


def test_a_large_cube_is_held_one_chunk_or_one_fold_at_a_time(monkeypatch):
    row_counts = []

    def record_rows(method):
        def call(evaluator, rows, *arguments):
            row_counts.append(len(rows.label))
            return method(evaluator, rows, *arguments)

        return call

    monkeypatch.setattr(folds, "_MAX_BATCH_BYTES", 1)
    for owner, name in [
        (evaluators.SumEvaluator, "summarize"),
        (evaluators.FoldEvaluator, "finish"),
    ]:
        monkeypatch.setattr(owner, name, record_rows(getattr(owner, name)))
    cube = make_study("binary").cube.chunk(instance=30)
    cube.bv.score("neg_log_loss")
    assert row_counts == [30] * (RUNS * ROWS // 30)
    row_counts.clear()
    cube.bv.score("roc_auc")
    assert row_counts == [ROWS // FOLDS] * (RUNS * FOLDS)


def test_a_study_scores_its_folds_and_samples_like_a_plain_loop(tmp_path):
    _, X, y, weight, _ = make_study("text")
    models = {"linear": LogisticRegression(), "svm": LinearSVC(), "bayes": GaussianNB()}
    scoring = {"auc": "roc_auc", "cost": make_scorer(compute_cost, greater_is_better=False)}
    options = {"runs": 2, "sizes": [20, 60], "executor": "serial", "progress": False}
    cube = bvdask.learning_curves(
        models, X, y, scoring=scoring, sample_weight=weight, out=tmp_path, **options
    )
    result = cube.bv.score().sel(size=20)
    for name, model in models.items():
        loop = []
        for run, fold in np.ndindex(2, 3):
            train, test = (
                cube.bv.training_rows(run, fold, 20),
                cube.test_fold[:, run].values == fold,
            )
            fitted = clone(model).fit(X[train], y[train], sample_weight=weight[train])
            loop += [
                get_scorer(scorer)(fitted, X[rows], y[rows], sample_weight=weight[rows])
                for rows in (test, train)
                for scorer in scoring.values()
            ]
        actual = result[["score", "train_score"]].sel(algorithm=name).to_dataarray()
        np.testing.assert_allclose(actual, np.reshape(loop, (6, 2, 2)).mean(axis=0), TOLERANCE)

    reopened = bvdask.open_cube(next(tmp_path.glob("*.zarr")))
    xr.testing.assert_allclose(reopened.bv.score().sel(size=20), result.sel(scoring="auc"))
    with pytest.raises(UserError, match=r"probability of 'svm'.*Run the study again"):
        reopened.bv.score("neg_log_loss")
    bayes = reopened.sel(algorithm="bayes", size=60)
    assert bayes.bv.summary("neg_log_loss")[["score", "train_score", "bias"]].notna().all(axis=None)


def test_a_class_that_the_sample_lacks_has_probability_zero():
    _, X, y, _, _ = make_study("multiclass")
    options = {"runs": 1, "sizes": [2], "executor": "serial", "progress": False}
    cube = bvdask.learning_curves(
        KNeighborsClassifier(1), X, y, scoring="neg_brier_score", **options
    )
    # One neighbour gives one-hot probabilities, so each error costs 2.
    assert cube.bv.score().score.item() == pytest.approx(-2 * cube.bv.decompose().error.item())
