"""Fit the forecasts' prior to the fitting part of LCDB, and write bvdask/stats/curve_prior.csv."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from benchmarks import harness, lcdb
from bvdask.stats import curve_prior
from bvdask.stats.curve_prior import HORIZONS, LAYER_COUNT, EncodedCurves, Parameters

COVERAGE = 0.95
QUANTILES = np.array([0.5, (1 - COVERAGE) / 2, (1 + COVERAGE) / 2])[:, None, None]
FOLD_COUNT, REPEAT_COUNT = 3, 60
# Chosen by cross-validation on the fitting part of LCDB.
HIDDEN_UNITS, STEP_COUNT, BATCH_SIZE = 64, 14_000, 512
LEARNING_RATE, WEIGHT_DECAY = 0.006, 0.1
ERROR_WEIGHT_EXPONENT, SIMULATED_CURVE_COUNT = 0.75, 200


class Examples(NamedTuple):
    family_hashes: np.ndarray
    features: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    changes: np.ndarray
    """The measured change in log(error + offset) at each of `HORIZONS`, or NaN."""
    last_error: np.ndarray
    """Weights the median's loss, as the back-test scores absolute errors. It is not a feature."""
    is_constant: np.ndarray
    """Whether the last two errors are equal and positive, as those of an untrained model are."""
    is_original: np.ndarray
    """Whether the example is LCDB's with no added noise, and so is used for calibration."""

    def select_rows(self, rows: np.ndarray) -> Examples:
        return Examples(*(column[rows] for column in self))

    def predict_change(self, parameters: Parameters) -> np.ndarray:
        encoded = EncodedCurves(self.features, self.offset, self.scale)
        return np.array(curve_prior.predict_change(parameters, encoded))


def concatenate_examples(batches: list[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*batches, strict=True)))


def draw_visible_indices(last_index: int, generator: np.random.Generator) -> np.ndarray:
    """Draw ascending indices of `lcdb.SIZES`: doublings, another even spacing or an uneven one."""
    step = generator.choice([4, 4, 4, 4, 1, 2, 3, 6, 8, 13, 0, 0])
    step_count = generator.choice([1, 2, 3, 4, 4, 4, 4, 6, 16])
    steps = np.full(step_count, step) if step else generator.integers(1, 8, step_count)
    return np.unique(np.maximum(last_index - np.r_[0, steps.cumsum()], 0))


def build_batch(curves: lcdb.Curves, last_index: int, generator: np.random.Generator) -> Examples:
    """Cut a sample of the curves at `last_index`, hiding inputs and adding noise at random."""
    visible = draw_visible_indices(last_index, generator)
    future = last_index + (HORIZONS * lcdb.STEPS_PER_DOUBLING).astype(int)
    is_usable = np.isfinite(curves.values[0][:, [*visible, future[1]]]).all(axis=1)
    rows = np.flatnonzero(is_usable & (generator.random(len(is_usable)) < 0.1))
    errors, standard_errors, train_errors = curves.values[:, rows][..., visible]
    is_constant = (errors[:, -1] == errors[:, -2]) & (errors[:, -1] > 0)
    draws = generator.random((3, len(rows), 1))
    # A study with few runs is noisier than LCDB, which averages 25 splits.
    added_noise = standard_errors * (draws[0] < 0.2) * generator.uniform(0, 4, (len(rows), 1))
    errors = np.maximum(errors + added_noise * generator.normal(size=errors.shape), 0)
    standard_errors = np.where(draws[1] < 0.05, np.nan, np.hypot(standard_errors, added_noise))
    train_errors = np.where(draws[2] < 0.3, np.nan, train_errors)
    encoded = curve_prior.encode_curves(lcdb.SIZES[visible], errors, standard_errors, train_errors)
    log_errors = np.log(curves.values[0][rows][:, future] + encoded.offset)
    changes = log_errors - np.log(errors[:, -1:] + encoded.offset)
    is_original = draws[0, :, 0] >= 0.2
    examples = Examples(
        curves.family_hashes[rows], *encoded, changes, errors[:, -1:], is_constant, is_original
    )
    return examples.select_rows(errors.max(axis=1) > 0)


def build_examples(curves: lcdb.Curves, repeat_count: int) -> Examples:
    generator = np.random.default_rng(0)
    last_indices = np.flatnonzero(np.isfinite(curves.values[0]).any(axis=0))[1:-1]
    # LCDB's smallest sizes are the most numerous, and the least like a user's last size.
    repeats = np.where(lcdb.SIZES[last_indices] < 128, repeat_count // 4, repeat_count)
    batches = [build_batch(curves, index, generator) for index in last_indices.repeat(repeats)]
    return concatenate_examples(batches)


def add_simulated_examples(examples: Examples, curve_count: int, repeat_count: int) -> Examples:
    """Add smooth and flat curves, which regression losses give and LCDB's error rates lack."""
    simulated = build_examples(lcdb.simulate_curves(curve_count), repeat_count)
    simulated.is_original[:] = False
    return concatenate_examples([examples, simulated])


def compute_gradients(parameters: Parameters, batch: Examples) -> Parameters:
    """Backpropagate the pinball loss of the median and both bounds."""
    activations = curve_prior.compute_activations(parameters, batch.features)
    median, lower, upper = curve_prior.decode_outputs(activations[-1])
    targets = batch.changes[:, 1:] / batch.scale
    slopes = (np.stack([median, median - lower, median + upper]) > targets) - QUANTILES
    slopes *= np.isfinite(targets) * np.sqrt(batch.scale / HORIZONS[1:])
    slopes[0] *= (batch.last_error.clip(0.01, 0.5) / 0.2) ** ERROR_WEIGHT_EXPONENT
    delta = np.hstack([slopes.sum(axis=0) * HORIZONS[1:], -slopes[1] * lower, slopes[2] * upper])
    delta = delta.astype(np.float32)
    gradients = {}
    for layer in reversed(range(LAYER_COUNT)):
        gradients[f"weight_{layer}"] = activations[layer].T @ delta
        gradients[f"bias_{layer}"] = delta.sum(axis=0, keepdims=True)
        if layer:
            delta = (delta @ parameters[f"weight_{layer}"].T) * (activations[layer] > 0)
    return gradients


def fit_network(examples: Examples, step_count: int) -> Parameters:
    """Minimise the loss with AdamW, at a learning rate that falls linearly to zero."""
    generator = np.random.default_rng(0)
    # TabNet's error is constant on small samples and then falls, which would widen every plateau's
    # interval. Such examples still count in the calibration and the back-test.
    examples = examples.select_rows(~examples.is_constant)
    widths = [
        examples.features.shape[1],
        *[HIDDEN_UNITS] * (LAYER_COUNT - 1),
        3 * len(HORIZONS[1:]),
    ]
    parameters = {}
    for layer in range(LAYER_COUNT):
        shape = widths[layer : layer + 2]
        parameters[f"weight_{layer}"] = generator.normal(0, 0.5 / np.sqrt(shape[0]), shape)
        parameters[f"bias_{layer}"] = np.zeros((1, shape[1]))
    # Single precision is faster, and the table keeps only three decimals.
    parameters = {name: values.astype(np.float32) for name, values in parameters.items()}
    examples = examples._replace(features=examples.features.astype(np.float32))
    moments = {name: np.stack([0 * values] * 2) for name, values in parameters.items()}
    for step in range(1, step_count + 1):
        batch = examples.select_rows(generator.integers(len(examples.scale), size=BATCH_SIZE))
        rate = LEARNING_RATE * (1 - step / step_count) * (1 - 0.99**step) ** 0.5
        for name, gradient in compute_gradients(parameters, batch).items():
            mean, mean_square = moments[name]
            mean += 0.1 * (gradient - mean)
            mean_square += 0.01 * (gradient**2 - mean_square)
            update = mean / (np.sqrt(mean_square) + 1e-8) + WEIGHT_DECAY * parameters[name]
            parameters[name] -= rate * update
    return parameters | {"margin_factor": np.ones((1, len(HORIZONS)))}


def calibrate_margins(examples: Examples, step_count: int) -> Parameters:
    """Scale the margins to cover `COVERAGE` of the changes on datasets left out of the fit."""
    predictions = np.empty((3, *examples.changes.shape))
    for fold in range(FOLD_COUNT):
        is_test = examples.family_hashes % FOLD_COUNT == fold
        parameters = fit_network(examples.select_rows(~is_test), step_count)
        predictions[:, is_test] = examples.select_rows(is_test).predict_change(parameters)
    median, lower, upper = predictions[:, examples.is_original]
    residuals = examples.changes[examples.is_original] - median
    scores = np.maximum(-residuals[:, 1:] / lower[:, 1:], residuals[:, 1:] / upper[:, 1:])
    factor = np.r_[1, np.nanquantile(scores, COVERAGE, axis=0)][None]

    base_index = np.searchsorted(HORIZONS, 0.5)
    steps = residuals[:, base_index + 2 :] - residuals[:, [base_index]]

    def compute_excess_coverage(exponent: float) -> float:
        candidate = {"correlation_exponent": np.array(exponent)}
        below, above = (
            curve_prior.compute_step_margin(
                candidate, margin * factor, HORIZONS[base_index], HORIZONS[base_index + 2 :]
            )
            for margin in (lower, upper)
        )
        return ((-below <= steps) & (steps <= above))[np.isfinite(steps)].mean() - COVERAGE

    exponent = brentq(compute_excess_coverage, 0, 10, xtol=1e-3)
    return {"margin_factor": factor, "correlation_exponent": np.array([[exponent]])}


def format_parameters(parameters: Parameters) -> str:
    lines = [f"# Written by benchmarks/fit_curve_prior.py. Fitted to {lcdb.CREDIT}."]
    for name, rows in parameters.items():
        lines += [",".join([name, *(f"{value:g}" for value in row.round(3) + 0)]) for row in rows]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = harness.create_parser(__doc__)
    parser.add_argument("lcdb", nargs="?", type=Path, help="the directory of LCDB's curves")
    arguments = parser.parse_args()
    if arguments.toy:
        examples, step_count = build_examples(lcdb.simulate_curves(100), 4), 100
    elif arguments.lcdb:
        curves = lcdb.read_curves(arguments.lcdb, held_out=False)
        examples, step_count = build_examples(curves, REPEAT_COUNT), STEP_COUNT
        examples = add_simulated_examples(examples, SIMULATED_CURVE_COUNT, REPEAT_COUNT)
    else:
        parser.error("lcdb is required without --toy")
    parameters = fit_network(examples, step_count) | calibrate_margins(examples, step_count)
    if arguments.toy:
        print(format_parameters(parameters))
    else:
        Path(curve_prior.__file__).with_suffix(".csv").write_text(format_parameters(parameters))


if __name__ == "__main__":
    main()
