"""Do the 95% intervals cover the truth? A simulation on the waveform generator."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from scipy.special import expit, ndtr
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from benchmarks import harness
from bvdask import from_predictions
from bvdask.datasets import generate_waveform
from bvdask.learners import C45Classifier
from bvdask.sampling import Protocol
from bvdask.sampling.protocols import select_probe_instances
from bvdask.sampling.splitters import SplitterRuns

RUNS = 10
POPULATION_ROWS = 200_000
FRESH_TEST_ROWS = 1000
MIN_TERM = 1e-4  # Runs that share their whole training set differ only by rounding.
HISTOGRAM_COLUMNS = [4, 6, 8, 10, 12, 14, 16]

METHOD = """
Each simulated dataset is a fresh draw from the waveform generator, as one class against the rest,
studied with 10 runs at a small, a middle and the largest training size. The learners are a linear
model and a histogram, which is as unstable as a tree; one case has C4.5 instead. The weights are
log-normal, with an effective sample size of about half the rows, and reach the fits only in the
case that says so. Under `time`, ρ is the autocorrelation of the rows' difficulty. The truth is the
mean over models that the same protocol fits to other datasets, tested on fresh rows. The
[intervals' constants](../statistics.md#confidence-intervals) were chosen on other seeds, dataset
sizes and training sizes.

*Covered* is the percentage of intervals that held the truth; the target is 90. *Width* is the
intervals' mean width over the least that would do, which is twice the 95th percentile of the
estimates' distance from the truth; the target is at most 1.6. Each is the mean over a case's cells
(learners and sizes), and then that of its worst cell. With {datasets} datasets, one cell's coverage
has a standard error of about 2 points, and its width one of about 7%.
"""


def predict_linear(
    X: np.ndarray, y: np.ndarray, weight: np.ndarray, X_test: np.ndarray
) -> np.ndarray:
    """A stable learner: ridge regression of the labels, through a logistic function."""
    mean, prior = weight @ X / weight.sum(), weight @ y / weight.sum()
    weighted = (X - mean).T * weight
    slope = np.linalg.solve(weighted @ (X - mean) + 30 * np.eye(len(mean)), weighted @ y)
    return expit(7 * (X_test @ slope - mean @ slope + prior - 0.5))


def predict_histogram(
    X: np.ndarray, y: np.ndarray, weight: np.ndarray, X_test: np.ndarray
) -> np.ndarray:
    """An unstable learner: smoothed class frequencies in the 128 leaves of a full binary tree."""
    thresholds = X[:, HISTOGRAM_COLUMNS].mean(axis=0)
    powers = 2 ** np.arange(len(thresholds))
    leaves, test_leaves = (
        (rows[:, HISTOGRAM_COLUMNS] > thresholds) @ powers for rows in (X, X_test)
    )
    positives, counts = (
        np.bincount(leaves, weights, 2 * powers[-1]) for weights in (weight * y, weight)
    )
    return ((positives + 0.2) / (counts + 0.5))[test_leaves]


def predict_c45(X: np.ndarray, y: np.ndarray, weight: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    return C45Classifier().fit(X, y, weight).predict_proba(X_test)[:, -1]


class Case(NamedTuple):
    name: str
    protocol: Protocol
    rows: int
    sizes: tuple[int, ...]
    correlation: float = 0
    """The lag-one autocorrelation of the normal scores of the rows' difficulty."""
    learners: tuple[Callable, ...] = (predict_linear, predict_histogram)
    weights_fits: bool = False
    """Whether the fits get the weights too, as in a study, or only the statistics."""


def create_forward_protocol(name: str, edges: list[int], gap: int = 0) -> Protocol:
    return Protocol(name, len(edges) - 1, edges=edges, gap=gap)


def create_cv_protocol(rows: int, folds: int) -> Protocol:
    """Return the protocol of `cv=KFold(folds)`, whose runs share one split."""
    runs = SplitterRuns(KFold(folds), (np.empty(rows),), np.arange(rows), seed=0)
    return Protocol("cv", folds, splitter="KFold", split_count=folds, runs=runs)


def list_cases() -> list[Case]:
    time = create_forward_protocol("time", [800, 934, 1067, 1200], gap=10)
    test_data = create_forward_protocol("test_data", [400, 900])
    return [
        Case("kfold", Protocol(), 600, (32, 128, 400)),
        Case("kfold, weighted fits", Protocol(), 600, (32, 128, 400), weights_fits=True),
        Case("kfold, C4.5", Protocol(), 384, (32, 128), learners=(predict_c45,)),
        Case("holdout of 1/3", Protocol("holdout", 1, 2 / 3), 600, (32, 128, 400)),
        Case("holdout of 1/5", Protocol("holdout", 1, 0.8), 1000, (32, 200, 800)),
        Case("bootstrap", Protocol("bootstrap", 1), 600, (32, 128, 600)),
        Case("cv=KFold(4)", create_cv_protocol(600, 4), 600, (32, 128, 450)),
        Case("test_data", test_data, 900, (32, 128, 400)),
        Case("time, ρ = 0", time, 1200, (32, 200, 790)),
        Case("time, ρ = 0.85", time, 1200, (32, 200, 790), correlation=0.85),
    ]


@cache
def generate_population() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, y and skewed weights, in order of the rows' difficulty."""
    sample = generate_waveform(POPULATION_ROWS, 0)
    X, y = sample.X.matrix.astype(float), (sample.y == 1).astype(int)
    order = np.argsort(np.abs(y - predict_linear(X, y, np.ones(len(y)), X)))
    weight = np.random.default_rng(0).lognormal(0, 0.8, len(y)) * (1 + y)
    return X[order], y[order], weight[order] / weight.mean()


def draw_rows(case: Case, seed: int) -> np.ndarray:
    """Return the indices in the population of one dataset's rows."""
    noise = np.random.default_rng(seed).normal(size=case.rows)
    noise[1:] *= np.sqrt(1 - case.correlation**2)
    rows = (ndtr(lfilter([1], [1, -case.correlation], noise)) * POPULATION_ROWS).astype(int)
    if case.protocol.name == "test_data":  # Its intervals take the training rows as given.
        count = case.protocol.serialize()["edges"][0]
        rows[:count] = np.random.default_rng(case.rows).integers(POPULATION_ROWS, size=count)
    return rows


def predict_cells(case: Case, sample: np.ndarray, test_rows: np.ndarray) -> np.ndarray:
    """Return the positive class's probability over (learner, size, test row)."""
    X, y, weights = generate_population()
    weight = weights[sample] if case.weights_fits else np.ones(len(sample))
    X_train, y_train, X_test = X[sample], y[sample], X[test_rows]
    return np.array(
        [
            [predict(X_train[:size], y_train[:size], weight[:size], X_test) for size in case.sizes]
            for predict in case.learners
        ]
    )


def estimate_true_terms(case: Case, repeats: int) -> dict[str, np.ndarray]:
    """Test models from fresh datasets on fresh rows; return each term over (learner, size)."""
    _, labels, weights = generate_population()
    rng, terms = np.random.default_rng(1), []
    for seed in range(10**9, 10**9 + 2 * repeats, 2):
        # Two samples of one dataset, which overlap, and one of another.
        samples = []
        for data_seed, run in ((seed, 0), (seed, 1), (seed + 1, 0)):
            split = case.protocol.split(case.rows, data_seed, run)
            sample = split.get_sample_rows(seed // 2 % split.folds, max(case.sizes))
            samples.append(draw_rows(case, data_seed)[sample])
        test_rows = rng.integers(POPULATION_ROWS, size=FRESH_TEST_ROWS)
        positive = np.array([predict_cells(case, sample, test_rows) for sample in samples])
        y, is_positive = labels[test_rows], positive > 0.5
        error = (is_positive != y).mean(axis=0)
        variance, independent = (is_positive[0] != is_positive[1:]) / 2
        likelihood = np.where(y, positive, 1 - positive).clip(np.finfo(float).eps)
        values = {
            "error": error,
            "bias": error - variance,
            "variance": variance,
            "independent_bias": error - independent,
            "independent_variance": independent,
            "weighted_error": error * weights[test_rows] / weights[test_rows].mean(),
            "brier": 2 * np.square(1 - likelihood).mean(axis=0),
            "log_loss": -np.log(likelihood).mean(axis=0),
        }
        terms.append({name: value.mean(axis=-1) for name, value in values.items()})
    return {name: np.mean([row[name] for row in terms], axis=0) for name in terms[0]}


def simulate_study(case: Case, seed: int) -> xr.Dataset:
    """Return the cube that a weighted study of one new dataset would write."""
    _, labels, weights = generate_population()
    rows, protocol = draw_rows(case, seed), case.protocol
    probes = select_probe_instances(case.rows, seed, protocol)
    positive = np.full((len(case.learners), len(case.sizes), RUNS, case.rows), np.nan)
    cross = np.full((*positive.shape[:-1], len(probes)), -1, np.int8)
    for run in range(RUNS):
        split = protocol.split(case.rows, seed, run)
        folds = split.get_test_folds(0, case.rows)
        for fold in range(split.folds):
            tested, probed = folds == fold, folds[probes] == (fold - 1) % split.folds
            sample = rows[split.get_sample_rows(fold, max(case.sizes))]
            predicted = predict_cells(case, sample, np.r_[rows[tested], rows[probes[probed]]])
            positive[:, :, run, tested], on_probes = np.split(predicted, [tested.sum()], axis=-1)
            cross[:, :, run, probed] = on_probes > 0.5
    cross[:, np.greater(case.sizes, split.paired_size)] = -1
    names = [predict.__name__.removeprefix("predict_") for predict in case.learners]
    cube = from_predictions(
        dict(zip(names, np.where(np.isnan(positive), -1, positive > 0.5), strict=True)),
        pd.Categorical(labels[rows], [0, 1]),
        sizes=case.sizes,
        probabilities=dict(zip(names, np.stack([1 - positive, positive], axis=-1), strict=True)),
        sample_weight=weights[rows],
    )
    return cube.assign(
        probe_instance=("probe", probes),
        cross_prediction=(("algorithm", "size", "run", "probe"), cross),
    ).assign_attrs(protocol=protocol.serialize())


def compute_intervals(cube: xr.Dataset) -> dict[str, np.ndarray]:
    """Return each term's estimate and bounds, over (3, learner, size)."""
    unweighted = cube.drop_vars("sample_weight")
    terms = unweighted.bv.decompose(intervals=True, independent=True)
    names = ("error", "bias", "variance", "independent_bias", "independent_variance")
    sources = {name: (terms, name) for name in names} | {
        "weighted_error": (cube.bv.decompose(intervals=True), "error"),
        "brier": (unweighted.bv.decompose("brier", intervals=True), "error"),
        "log_loss": (unweighted.bv.decompose("log_loss", intervals=True), "error"),
    }
    return {
        term: np.array([result.variables[name + end].values for end in ("", "_low", "_high")])
        for term, (result, name) in sources.items()
    }


def measure_coverage(case: Case, datasets: int, repeats: int) -> list[dict]:
    """Return a row for each term that the protocol gives."""
    results = [compute_intervals(simulate_study(case, 10**6 + seed)) for seed in range(datasets)]
    table = []
    for term, true_values in estimate_true_terms(case, repeats).items():
        intervals = np.stack([result[term] for result in results], axis=1)
        is_measured = intervals[0].mean(axis=0) > MIN_TERM
        if not is_measured.any():
            continue
        (estimate, low, high), truth = intervals[..., is_measured], true_values[is_measured]
        covered = 100 * ((low <= truth) & (truth <= high)).mean(axis=0)
        width = (high - low).mean(axis=0) / (2 * np.quantile(abs(estimate - truth), 0.95, axis=0))
        table.append(
            {
                "case": case.name,
                "rows": case.rows,
                "term": term,
                "covered": covered.mean(),
                "least covered": covered.min(),
                "width": width.mean(),
                "greatest width": width.max(),
            }
        )
    return table


def main() -> None:
    toy = harness.create_parser(__doc__).parse_args().toy
    datasets, repeats = (5, 50) if toy else (200, 500)
    with threadpool_limits(1):
        table = [row for case in list_cases() for row in measure_coverage(case, datasets, repeats)]
    reductions = {
        "covered": "mean",
        "least covered": "min",
        "width": "mean",
        "greatest width": "max",
    }
    by_term = pd.DataFrame(table).groupby("term", sort=False).agg(reductions).reset_index()
    title, method = "Coverage of the intervals", METHOD.format(datasets=datasets)
    harness.publish_tables("coverage", title, method, by_term.to_dict("records"), table, toy=toy)


if __name__ == "__main__":
    main()
