import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bvdask.stats import estimate_size, forecast_curve, forecast_gain

SIZES = np.array([64, 128, 256, 512, 1024])
FUTURE_SIZES = np.array([2048, 4096, 10_240])


def compute_power_law(sizes, floor=0.1, exponent=0.5):
    return floor + 0.3 * (sizes / 64) ** -exponent


ERRORS = compute_power_law(SIZES)
CURVE = (SIZES, ERRORS, 0.01 * ERRORS)


@pytest.mark.parametrize("sizes", [SIZES, [300, 1024], [50, 70, 400, 1024], range(64, 1025, 40)])
@pytest.mark.parametrize(("floor", "exponent"), [(0.1, 0.5), (0.02, 0.3), (0.05, 0.7)])
def test_a_power_law_is_covered_and_forecast_better_than_by_its_last_value(sizes, floor, exponent):
    errors = compute_power_law(np.array(sizes), floor, exponent)
    truth = compute_power_law(FUTURE_SIZES, floor, exponent)
    table = forecast_curve(sizes, errors, 0.01 * errors, FUTURE_SIZES)
    assert table.index.tolist() == FUTURE_SIZES.tolist()
    assert ((table["low"] < truth) & (truth < table["high"])).all()
    assert (abs(table["forecast"] - truth) < 0.7 * (errors[-1] - truth)).all()


def test_least_squares_is_forecast_to_approach_its_noise_variance():
    # The expected squared errors of ordinary least squares on 20 Gaussian features.
    errors, train_errors = 900 * (1 + 20 / (SIZES - 21)), 900 * (1 - 20 / SIZES)
    table = forecast_curve(SIZES, errors, 0.005 * errors, FUTURE_SIZES, train_errors)
    np.testing.assert_allclose(table["forecast"], 900 * (1 + 20 / (FUTURE_SIZES - 21)), rtol=0.01)


def test_a_gap_to_the_training_error_predicts_a_larger_gain():
    closed, wide = (forecast_curve(*CURVE, 10_240, ratio * ERRORS) for ratio in (1, 0))
    assert wide["forecast"].item() < closed["forecast"].item()


def test_a_flat_curve_stays_flat_and_a_lower_target_is_out_of_reach():
    curve = (SIZES, [0.2] * 5, [0.002] * 5)
    np.testing.assert_allclose(forecast_curve(*curve, FUTURE_SIZES)["forecast"], 0.2, rtol=0.02)
    assert estimate_size(*curve, 0.15)[0] == np.inf


@pytest.mark.parametrize("train_errors", [None, [0.2] * 5, [0.19] * 5])
@pytest.mark.parametrize("standard_error", [0, 0.002])
def test_a_precise_flat_curve_rules_out_a_large_gain(standard_error, train_errors):
    curve = (SIZES, [0.2] * 5, [standard_error] * 5)
    _, low, high = forecast_gain(*curve, 1024, 4096, train_errors).iloc[0]
    assert low < 0 < high < 0.1 * 0.2


@pytest.mark.parametrize("exponent", [0.5, 0.75, 1])
def test_a_steep_power_law_is_forecast_to_continue(exponent):
    errors, truth = (compute_power_law(sizes, 0, exponent) for sizes in (SIZES, FUTURE_SIZES))
    forecast = forecast_curve(SIZES, errors, 0.01 * errors, FUTURE_SIZES)["forecast"]
    np.testing.assert_allclose(errors[-1] - forecast, errors[-1] - truth, rtol=0.1)


def test_a_diverged_loss_at_the_first_size_does_not_distort_the_forecast():
    errors = np.r_[1e9, ERRORS[1:]]
    table = forecast_curve(SIZES, errors, 0.01 * errors, FUTURE_SIZES)
    truth = compute_power_law(FUTURE_SIZES)
    assert (abs(table["forecast"] - truth) < 0.7 * (ERRORS[-1] - truth)).all()


def test_a_curve_at_zero_has_nothing_to_gain():
    curve = (SIZES, [0.1, 0.01, 0, 0, 0], [0.01, 0.002, 0, 0, 0])
    assert (forecast_curve(*curve, FUTURE_SIZES)["high"] < 0.01).all()
    assert (forecast_gain(*curve, 1024, FUTURE_SIZES)["gain"] <= 0).all()
    assert estimate_size(*curve, 0) == (256, pytest.approx(256, rel=0.1), 256)


losses = st.just(0.0) | st.floats(1e-6, 1e3)


@pytest.mark.filterwarnings("error")
@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers(1, 10**8), st.tuples(losses, losses, losses), min_size=2),
    st.sampled_from([1e-9, 1e12]),
)
def test_any_curve_has_an_ordered_monotone_and_scale_free_forecast(points, unit):
    sizes, columns = list(points), np.transpose(list(points.values()))
    future_sizes = max(sizes) * np.array([1, 1.1, 1.5, 2, 4, 10, 32])
    table, scaled = (
        forecast_curve(sizes, *values[:2], future_sizes, values[2]).to_numpy()
        for values in (columns, unit * columns)
    )
    forecast, low, high = table.T
    tolerance = 1e-9 * columns.max() + 1e-200
    assert np.isfinite(table).all()
    assert ((low >= 0) & (low <= forecast + tolerance) & (forecast <= high + tolerance)).all()
    assert (np.diff(forecast) <= tolerance).all() or (np.diff(forecast) >= -tolerance).all()
    np.testing.assert_allclose(scaled / unit, table, rtol=1e-6, atol=tolerance)


def test_measured_sizes_return_their_measurements():
    table = forecast_curve(*CURVE, SIZES)
    np.testing.assert_allclose(table["forecast"], ERRORS)
    np.testing.assert_allclose(table["high"], ERRORS * 1.0196, rtol=1e-5)


def test_unfinished_sizes_are_ignored_and_order_does_not_matter():
    errors = np.r_[np.nan, ERRORS[::-1], 0.9]
    table = forecast_curve([2048, *SIZES[::-1], 0], errors, 0.01 * errors, FUTURE_SIZES)
    assert table.equals(forecast_curve(*CURVE, FUTURE_SIZES))


def test_unknown_standard_errors_still_give_an_interval():
    _, low, high = forecast_curve(SIZES, ERRORS, [np.nan] * 5, 4096).iloc[0]
    assert low < compute_power_law(4096) < high < 2 * ERRORS[-1]


def test_forecasts_abstain_beyond_the_horizon_and_with_one_size():
    sizes = [32 * 1024, 32 * 1024 + 1]
    for table in (forecast_curve(*CURVE, sizes), forecast_gain(*CURVE, 1500, sizes)):
        assert table.isna().sum(axis=1).tolist() == [0, 3]
    curve = ([100], [0.2], [0.01])
    assert forecast_curve(*curve, [200]).isna().all(axis=None)
    assert forecast_gain(*curve, 100, [200]).isna().all(axis=None)
    assert np.isnan(estimate_size(*curve, 0.1)).all()


def test_a_gain_is_the_difference_of_two_forecasts_and_covers_the_truth():
    sizes = 1536 * np.array([1, 2, 4, 10])
    forecast, truth = forecast_curve(*CURVE, sizes)["forecast"].to_numpy(), compute_power_law(sizes)
    gain, low, high = forecast_gain(*CURVE, 1536, sizes).to_numpy().T
    np.testing.assert_allclose(gain, forecast[0] - forecast)
    assert ((low <= truth[0] - truth) & (truth[0] - truth <= high)).all()
    assert low[0] == high[0] == 0


def test_estimate_size_inverts_the_forecast_and_covers_the_truth():
    target = compute_power_law(3000)
    estimate, low, high = estimate_size(*CURVE, target)
    assert 1024 < low < 3000 < high
    assert forecast_curve(*CURVE, estimate)["forecast"].item() == pytest.approx(target, rel=1e-3)
    assert forecast_curve(*CURVE, low)["low"].item() == pytest.approx(target, rel=1e-3)
    assert estimate_size(*CURVE, compute_power_law(200))[0] == pytest.approx(200, rel=0.03)
    assert estimate_size(*CURVE, 0.9) == (64, 64, 64)
    assert estimate_size(*CURVE, -1) == (np.inf,) * 3


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (forecast_curve, ([1, 2], [0.2], [0, 0], 4), r"errors has shape \(1,\)"),
        (forecast_curve, ([1, 2], [-0.2, 0.1], [0, 0], 4), "errors must not be negative"),
        (forecast_curve, ([2, 2], [0.2, 0.1], [0, 0], 4), "sizes must be distinct"),
        (forecast_curve, (*CURVE, [np.nan]), "future_sizes must be finite"),
        (forecast_gain, (*CURVE, 1000, [4000]), "base_size must be finite and at least 1024"),
        (forecast_gain, (*CURVE, 2000, [1500]), "future_sizes must be finite and at least 2000"),
        (estimate_size, (*CURVE, np.nan), "target_error must be a number"),
    ],
)
def test_invalid_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
