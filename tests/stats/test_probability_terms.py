"""The decompositions of Brier score and log loss."""

from itertools import combinations

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, log_loss

from bvdask import UserError, from_predictions
from tests.stats.cubes import add_cross_probabilities, make_probability_cube

EPSILON = np.finfo(float).eps
TERMS = ["error", "bias", "variance"]
OPTIONS = [{}, {"by": "class"}, {"by": "instance"}, {"intervals": True}]
fast_settings = settings(max_examples=12, deadline=None, derandomize=True, database=None)
parametrize_methods = pytest.mark.parametrize("method", ["brier", "log_loss"])


def compute_reference_terms(method, runs, label):
    """One instance's error and variance, from its probabilities over (run, class)."""
    if method == "brier":
        error = np.square(runs - np.eye(runs.shape[1])[label]).sum(axis=1).mean()
        return error, runs.var(axis=0, ddof=1).sum()
    logs, n = np.log(runs.clip(EPSILON)), len(runs)
    subsets = [logs, *(np.delete(logs, run, axis=0) for run in range(n))]
    full, *without_run = (-np.log(np.exp(subset.mean(axis=0)).sum()) for subset in subsets)
    return -logs[:, label].mean(), n * full - (n - 1) * np.mean(without_run)


def build_cube(probabilities, y, **options):
    predictions = np.where(np.isnan(probabilities[..., 0]), -1, probabilities.argmax(axis=-1))
    y = pd.Categorical(y, range(probabilities.shape[-1]))
    return from_predictions(predictions, y, probabilities=probabilities, **options)


@parametrize_methods
@fast_settings
@given(st.integers(2, 12), st.sampled_from([2, 3, 40]), st.sampled_from([0.01, 1]), st.booleans())
def test_terms_follow_their_definitions_and_add_up(method, runs, classes, concentration, has_gaps):
    rng = np.random.default_rng(runs)
    probabilities = rng.dirichlet([concentration] * classes, (runs, 15))
    probabilities[:, 1:][rng.random((runs, 14)) < 0.5 * has_gaps] = np.nan
    y = rng.integers(classes, size=15)
    columns = [column[~np.isnan(column[:, 0])] for column in probabilities.swapaxes(0, 1)]
    expected = [
        compute_reference_terms(method, column, label)
        for column, label in zip(columns, y, strict=True)
        if len(column) > 1
    ]
    terms = build_cube(probabilities, y).bv.decompose(method).squeeze()
    np.testing.assert_allclose([terms.error, terms.variance], np.mean(expected, axis=0))
    np.testing.assert_allclose(terms.bias + terms.variance, terms.error)
    assert terms.instances == len(expected)


@pytest.mark.parametrize(
    ("method", "metric"), [("brier", brier_score_loss), ("log_loss", log_loss)]
)
@pytest.mark.parametrize("runs", [1, 4])
def test_the_error_equals_sklearn(method, metric, runs):
    rng = np.random.default_rng(0)
    probabilities = rng.multinomial(4, [0.5, 0.3, 0.2], (runs, 60)) / 4
    y, weight = np.arange(60) % 3, rng.random(60)
    terms = build_cube(probabilities, y, sample_weight=weight).bv.decompose(method)
    expected = np.mean([metric(y, run, sample_weight=weight) for run in probabilities])
    assert terms.error.item() == pytest.approx(expected)
    if method == "log_loss":
        zeros = np.average((probabilities == 0).mean(axis=(0, 2)), weights=weight)
        assert terms.clipped_fraction.item() == pytest.approx(zeros)
        assert terms.attrs["min_probability"] == EPSILON


def test_half_of_brier_on_one_hot_predictions_is_kohavi_and_wolpert():
    rng = np.random.default_rng(0)
    cube = build_cube(np.eye(3)[rng.integers(3, size=(6, 50))], np.arange(50) % 3)
    cube = add_cross_probabilities(cube, np.arange(0, 50, 2))
    names = [*TERMS, "independent_bias", "independent_variance"]
    brier, votes = (cube.bv.decompose(name, independent=True) for name in ("brier", None))
    xr.testing.assert_allclose(brier[names] / 2, votes[names])


@parametrize_methods
def test_identical_float32_runs_have_no_variance(method):
    probabilities = np.random.default_rng(0).dirichlet([1] * 3, 50).astype(np.float32)
    cube = build_cube(np.stack([probabilities] * 5), np.arange(50) % 3)
    assert 0 <= cube.bv.decompose(method).variance.item() < 1e-13


def test_log_loss_variances_of_independent_runs_match_the_population():
    logits = np.random.default_rng(0).normal([0, 1], 1.5, (10, 4000, 2))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    expected = -np.log(np.exp(np.log(probabilities).mean(axis=(0, 1))).sum())
    cube = add_cross_probabilities(build_cube(probabilities, np.zeros(4000, int)), np.arange(4000))
    terms = cube.bv.decompose("log_loss", independent=True)
    # The uncorrected variance is 11% low, and a quarter of Jeffreys' divergence 12% high.
    np.testing.assert_allclose([terms.variance, terms.independent_variance], expected, rtol=0.025)


def test_independent_log_loss_variance_is_scaled_by_the_ratio_of_divergences():
    def compute_divergence(first, second):
        return np.mean((first - second) * np.log(first / second))

    cube = make_probability_cube().isel(algorithm=0, size=0)
    own = cube.probability.values.swapaxes(0, 1)
    overlapping = np.mean([compute_divergence(*pair) for pair in combinations(own, 2)])
    independent = compute_divergence(cube.probability.values[::3], cube.cross_probability.values)
    terms = cube.bv.decompose("log_loss", independent=True)
    np.testing.assert_allclose(
        terms.independent_variance, terms.variance * independent / overlapping
    )


@fast_settings
@given(
    st.sampled_from(["brier", "log_loss"]),
    st.sampled_from(OPTIONS),
    st.fixed_dictionaries(
        {"instance": st.integers(20, 60), "run": st.integers(2, 4), "class_code": st.integers(2, 3)}
    ),
)
def test_rechunking_is_lazy_and_changes_nothing(method, options, chunks):
    cube = make_probability_cube(sample_weight=np.arange(60) % 4)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = cube.chunk(chunks).bv.decompose(method, independent=True, **options)
    expected = cube.bv.decompose(method, independent=True, **options)
    xr.testing.assert_allclose(lazy.compute(), expected)


def test_a_cell_is_nan_unless_every_run_has_probabilities():
    votes, probabilities = [[0, 1], [0, 0], [1, 1]], np.full((3, 2, 2), 0.5)
    cube = from_predictions({"a": votes, "b": votes}, [0, 1], probabilities={"b": probabilities})
    np.testing.assert_array_equal(cube.bv.decompose("brier").error.squeeze(), [np.nan, 0.5])
    cube.has_probability[0] = False
    assert cube.bv.decompose("brier").error.isnull().all()


def test_missing_probabilities_raise_descriptive_errors():
    with pytest.raises(UserError, match="scoring='neg_log_loss'"):
        make_probability_cube().drop_vars("probability").bv.decompose("brier")
    with pytest.raises(UserError, match="needs every class"):
        make_probability_cube().isel(class_code=[0, 1]).bv.decompose("log_loss")
