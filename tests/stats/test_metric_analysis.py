"""Comparisons, sweeps and advice under a metric."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.metrics import make_scorer, mean_pinball_loss

import bvdask
from bvdask import from_predictions
from bvdask.core.scoring import resolve_metrics
from bvdask.stats import analyse, describe_verdict
from tests.stats.cubes import make_noisy_cube

SIZES = np.array([32, 64, 128, 256, 512])


def make_ranking_cube(seed=0, sizes=SIZES):
    """`improving` overtakes `flat` in AUC, but its offset keeps its error rate the higher."""
    rng = np.random.default_rng(seed)
    y = np.arange(1000) % 2
    separations = {"flat": np.full(len(sizes), 1.2), "improving": 0.5 * np.log2(sizes / 16)}
    probabilities = {}
    for (name, separation), offset in zip(separations.items(), (0, 3), strict=True):
        noise = rng.normal(size=(len(sizes), 4, len(y)))
        positive = expit(separation[:, None, None] * (y - 0.5) + noise + offset)
        probabilities[name] = np.stack([1 - positive, positive], axis=-1)
    predictions = {name: values.argmax(axis=-1) for name, values in probabilities.items()}
    cube = from_predictions(predictions, y, sizes=sizes, probabilities=probabilities)
    return cube.assign_coords(metric=("algorithm", ["l1", "l2"]))


def test_a_quantile_regressor_ranks_first_by_pinball_loss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(450, 1))
    y = X[:, 0] + rng.normal(size=450)
    models = {"mean": LinearRegression(), "quantile": QuantileRegressor(quantile=0.9, alpha=0)}
    scorer = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    options = {"runs": 3, "sizes": [100], "executor": "serial", "progress": False}
    cube = bvdask.learning_curves(models, X, y, scoring=scorer, **options)
    assert cube.bv.best().algorithm.item() == "quantile"
    assert cube.bv.best(scoring=[]).algorithm.item() == "mean"
    assert cube.bv.advice()["alternative"].tolist() == ["quantile", ""]
    difference = cube.bv.compare("quantile", "mean").iloc[0]
    assert difference["scoring"] == "neg_mean_pinball_loss(alpha=0.9)"
    assert difference["score_low"] > 0
    assert difference["error_low"] > 0


def test_every_table_follows_auc_and_none_decomposes_it():
    cube = make_ranking_cube()
    plain, analysis = analyse(cube), analyse(cube, ["roc_auc", "f1"])
    for name in ("summary", "differences", "tests", "advice", "crossings"):
        assert (getattr(analysis, name)["scoring"] == "roc_auc").all()
        assert ("scoring" in getattr(plain, name)) == (name == "advice")
    summary = analysis.summary
    pd.testing.assert_frame_equal(summary[list(plain.summary)], plain.summary)
    assert not summary["decomposes_metric"].any()
    np.testing.assert_allclose(summary["test_f1_low"], cube.bv.score("f1").score_low.values.ravel())

    assert plain.crossings.empty
    (crossing,) = analysis.crossings.itertuples()
    assert (crossing.algorithm, crossing.other) == ("improving", "flat")
    assert crossing.size == pytest.approx(16 * 2 ** (1.2 / 0.5), rel=0.2)

    advice = analysis.advice.set_index("algorithm")
    assert advice["verdict"].tolist() == ["different_model", "more_data"]
    assert advice[["error", "removable", "bias_or_noise", "bias_gap"]].isna().all(axis=None)
    row = advice.loc["improving"]
    assert row["score_2x_low"] < ndtr(3 / np.sqrt(2)) < row["score_2x_high"] <= 1
    assert row["gain_4x"] == pytest.approx(row["score_4x"] - row["score"])
    assert advice.loc["flat", "model_gain"] == pytest.approx(advice["score"].diff().iloc[1])


@pytest.mark.parametrize(
    ("scoring", "method", "scale"),
    [("neg_log_loss", "log_loss", 1), ("neg_brier_score", "brier", 2)],
)
def test_the_terms_are_those_of_a_metric_that_has_them(scoring, method, scale):
    cube = make_ranking_cube()
    analysis, terms = analyse(cube, scoring), cube.bv.decompose(method)
    assert set(analysis.summary["decomposition"]) == {method}
    np.testing.assert_allclose(analysis.summary["bias"], terms.bias.values.ravel())
    advice = analysis.advice
    for name in ("", "_4x"):
        np.testing.assert_allclose(advice[f"error{name}"], -scale * advice[f"score{name}"], 1e-5)
    variance = terms.variance.isel(size=-1).values
    np.testing.assert_allclose(variance + advice["bias_or_noise"], advice["error"])


def test_accuracy_gives_the_advice_of_the_error_rate():
    rates = {"falling": 0.1 + 2 / np.sqrt(SIZES), "constant": np.full(len(SIZES), 0.4)}
    cube = make_noisy_cube(rates, sizes=SIZES)
    plain = cube.bv.advice().drop(columns="reason")
    pd.testing.assert_frame_equal(cube.bv.advice("accuracy")[list(plain)], plain)


def test_a_score_without_a_known_best_value_is_not_forecast():
    profit = make_scorer(lambda y_true, y_pred: 10 * np.mean(y_true == y_pred))
    advice = make_ranking_cube().isel(run=[0, 1]).bv.advice({"profit": profit})
    assert advice["score_4x"].isna().all()
    assert advice["reason"].str.contains("which profit exceeds").all()
    assert advice["alternative"].tolist() == ["", "flat"]


def test_a_sweep_takes_the_greatest_score():
    cube = make_ranking_cube().sel(size=512)
    assert cube.bv.best().metric.item() == "l1"
    best = cube.bv.best(scoring="roc_auc")
    assert (best.metric.item(), best.attrs["scoring"]) == ("l2", "roc_auc")
    sweep = cube.bv.sweep("metric", scoring="roc_auc")
    assert sweep.attrs["scoring"] == "roc_auc"
    np.testing.assert_allclose(sweep.score, cube.bv.score("roc_auc").score)


def test_algorithms_are_tested_across_datasets_by_the_metric():
    cubes = [make_ranking_cube(seed, SIZES[-1:]) for seed in range(3)]
    tests = analyse(cubes, "roc_auc").tests.query("method == 'sign'").set_index("test")
    assert tests.loc["score_differs", "claim"] == "improving and flat differ in ROC AUC"
    assert tests.loc["score_differs", "successes"] == tests.loc["error_differs", "failures"] == 3


def test_cubes_of_different_studies_are_analysed_by_the_metrics_that_they_share():
    cube = make_ranking_cube(sizes=SIZES[-1:])
    first, second = (
        cube.assign_attrs(scoring=[metric.to_record() for metric in resolve_metrics(names)])
        for names in (["roc_auc", "f1"], ["f1"])
    )
    assert [metric.name for metric in analyse([first, second]).metrics] == ["f1"]
    assert "score" not in analyse([first, cube]).summary


def test_a_verdict_names_the_metric():
    (auc,) = resolve_metrics("roc_auc")
    assert describe_verdict("more_data", auc) == "More data should improve the ROC AUC most."


def test_the_accessor_plots_the_metric():
    figure = make_ranking_cube().bv.plot("roc_auc")
    assert "roc auc" in figure.axes[0].get_ylabel().lower()
