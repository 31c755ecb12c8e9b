"""The learned prior over learning curves: scale-free features and a small neural network.

benchmarks/fit_curve_prior.py fits the parameters in curve_prior.csv to LCDB 1.1 (Yan, Mohr and
Viering 2025; CC BY 4.0) and to simulated power laws. Arrays have one row for each curve, and a
batch shares its sizes.
"""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type Parameters = dict[str, FloatArray]

HORIZONS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5])
"""The doublings after the last size at which the prior predicts; it interpolates between them."""
LAYER_COUNT = 3

# Chosen by cross-validation on the fitting part of LCDB.
_LAGS = np.array([0, 0.5, 1, 2, 3, 4])  # In doublings before the last size.
_OFFSET_FRACTION = 0.02  # Of the smallest positive error.
_MIN_SCALE, _MAX_SLOPE = 0.003, 2.0  # In log error for one doubling.
_LOG_SIZE_RANGE = (4, 16)  # Base 2; LCDB has few curves outside it.


class EncodedCurves(NamedTuple):
    features: FloatArray
    offset: FloatArray
    """What is added to an error before its logarithm is taken, so that zero stays finite."""
    scale: FloatArray
    """The size of the recent changes in log error, which is the unit of the network's outputs."""


class LogChange(NamedTuple):
    """The change in log(error + offset) from the last size to each of `HORIZONS`."""

    median: FloatArray
    lower_margin: FloatArray
    upper_margin: FloatArray


@cache
def load_parameters() -> Parameters:
    """Read curve_prior.csv, in which each line is an array's name and one of its rows."""
    lines = files(__package__).joinpath("curve_prior.csv").read_text("utf-8").splitlines()
    rows: dict[str, list[list[str]]] = {}
    for name, *values in csv.reader(line for line in lines if not line.startswith("#")):
        rows.setdefault(name, []).append(values)
    return {name: np.array(values, dtype=float) for name, values in rows.items()}


def encode_curves(
    sizes: FloatArray, errors: FloatArray, standard_errors: FloatArray, train_errors: FloatArray
) -> EncodedCurves:
    """Compute features that do not depend on the loss's unit, from two or more ascending `sizes`.

    NaN in `standard_errors` or `train_errors` means unknown.
    """
    doublings = np.log2(sizes / sizes[-1])
    interpolation = np.array([np.interp(-_LAGS, doublings, row) for row in np.eye(len(sizes))])
    spans = np.diff(np.minimum(_LAGS, -doublings[0]))
    has_noise = np.isfinite(standard_errors).all(axis=1, keepdims=True)
    has_train = np.isfinite(train_errors).all(axis=1, keepdims=True)
    standard_errors = np.where(has_noise, standard_errors, 0)

    largest = errors.max(axis=1, keepdims=True)
    smallest = np.where(errors > 0, errors, largest).min(axis=1, keepdims=True)
    offset = standard_errors[:, -1:] + _OFFSET_FRACTION * smallest + np.finfo(float).tiny
    shifted = errors + offset
    log_errors = np.log(shifted / shifted[:, -1:])
    # A span under a quarter of a doubling would amplify the noise in its slope.
    slopes = -np.diff(log_errors @ interpolation) / np.maximum(spans, 0.25)
    slopes = slopes.clip(-_MAX_SLOPE, _MAX_SLOPE)
    noise = (np.minimum(standard_errors, shifted) / shifted @ interpolation)[:, [0, 3]]
    scale = np.abs(slopes[:, :3]).mean(axis=1, keepdims=True) + noise[:, :1] + _MIN_SCALE
    differences = np.where(has_train, errors - train_errors, 0)
    gaps = (np.maximum(differences, -shifted) / shifted @ interpolation)[:, [0, 2, 3, 5]]

    log_size = np.clip(np.log2(sizes[-1]), *_LOG_SIZE_RANGE)
    spacing = [(log_size - 10) / 3, min(-doublings[-2], 3) - 1, *(1 - spans / np.diff(_LAGS))]
    # The constants bring each feature to about unit range. Changing one requires a refit.
    columns = [
        np.arcsinh(slopes / scale),
        2 * slopes,
        np.log(scale) + 2.5,
        np.arcsinh(3 * noise / scale),
        np.log(noise + 1e-3) / 2 + 2,
        np.log(1.01 - gaps) / 2,
        np.arcsinh(np.diff(slopes[:, 1:]) / scale),
        2 * gaps,
        np.arcsinh(gaps[:, :1] / scale) / 2,
        np.arcsinh(np.diff(gaps) / scale),
        ~has_noise,
        ~has_train,
        np.tile(spacing, (len(errors), 1)),
    ]
    return EncodedCurves(np.hstack(columns), offset, scale)


def compute_activations(parameters: Parameters, features: FloatArray) -> list[FloatArray]:
    """Return `features`, each hidden layer's values, and the network's outputs."""
    activations = [features]
    for layer in range(LAYER_COUNT):
        values = activations[-1] @ parameters[f"weight_{layer}"] + parameters[f"bias_{layer}"]
        activations.append(np.maximum(values, 0) if layer < LAYER_COUNT - 1 else values)
    return activations


def decode_outputs(outputs: FloatArray) -> FloatArray:
    """Return the median and both margins at `HORIZONS[1:]`, in units of the curve's scale."""
    median, lower, upper = np.split(outputs, 3, axis=1)
    return np.stack([median * HORIZONS[1:], np.exp(lower), np.exp(upper)])


def predict_change(parameters: Parameters, curves: EncodedCurves) -> LogChange:
    """Predict a median that is monotone in size, with 95% margins that never shrink."""
    outputs = compute_activations(parameters, curves.features)[-1]
    changes = np.insert(decode_outputs(outputs) * curves.scale, 0, 0, axis=-1)
    direction = np.where(changes[0].sum(axis=1, keepdims=True) > 0, 1, -1)
    median = direction * np.maximum.accumulate(direction * changes[0], axis=1)
    margins = np.maximum.accumulate(changes[1:] * parameters["margin_factor"], axis=-1)
    return LogChange(median, *margins)


def compute_step_margin(
    parameters: Parameters, margin: FloatArray, base_horizon: float, horizons: FloatArray
) -> FloatArray:
    """Return the margin of the change from `base_horizon` to each of `horizons`, for each curve.

    The forecast errors at two horizons have a correlation that is a power of the horizons' ratio.
    """
    points = np.r_[base_horizon, horizons]
    interpolation = np.array([np.interp(points, HORIZONS, row) for row in np.eye(len(HORIZONS))])
    base, future = np.split(margin @ interpolation, [1], axis=1)
    ratio = base_horizon / np.maximum(horizons, np.finfo(float).tiny)
    correlation = ratio ** parameters["correlation_exponent"]
    return np.sqrt((future - base) ** 2 + 2 * (1 - correlation) * base * future)
