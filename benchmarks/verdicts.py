"""How often `bvdask.diagnose` gives the right verdict, on cases whose truth is known."""

import hashlib
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit
from sklearn import datasets, ensemble, linear_model, naive_bayes, neighbors, svm, tree
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import bvdask
from benchmarks.harness import create_parser, publish_tables
from bvdask.algorithms.algorithm import create_estimator
from bvdask.datasets import open_source
from bvdask.stats import analyse

METHOD = """
Each case is a model and a random sample of a catalogue dataset or a generator. It goes through
`bvdask.diagnose(model, X, y, executor="serial")`, which chooses the metric.

The truth is the mean score of plain scikit-learn fits on 5 samples, each tested on up to 4,000
other rows. The gain of more data is that from the sample's size to four times it. The gain of a
different model is that of the best of a linear model, an RBF SVM, extra trees and gradient
boosting at the sample's size. The script defines these itself; they are not bvdask's reference
models. Gains are percentages of the model's loss (1 - score, or the mean squared error).

The right verdict is `plateau` if both gains are under 5%, and otherwise the action that gains at
least twice the other. The remaining cases are *close*, and count only for regret and abstentions.
An abstention (`thin_evidence` or `check_data`) is never right.

Regret is the best action's gain less that of the advised action. It uses plain fits of the model
that the advice names; `plateau` and abstentions gain nothing. The rule's constants were chosen on
the cases of `--tuning`, which have other datasets and seeds.
"""

MIN_RELATIVE_GAIN = 0.05
SAMPLE_COUNT, MAX_TEST_ROWS, POPULATION_ROWS = 5, 4_000, 40_000
ABSTENTIONS = ("thin_evidence", "check_data", "unfinished")
Population = tuple[np.ndarray, np.ndarray]


def add_scaler(estimator: BaseEstimator) -> Pipeline:
    return make_pipeline(StandardScaler(), estimator)


CLASSIFIERS = {
    "tree": tree.DecisionTreeClassifier(random_state=0),
    "bayes": naive_bayes.GaussianNB(),
    "neighbors": add_scaler(neighbors.KNeighborsClassifier()),
    "linear": add_scaler(linear_model.LogisticRegression(max_iter=1000)),
    "forest": ensemble.RandomForestClassifier(30, random_state=0),
    "extra_trees": ensemble.ExtraTreesClassifier(60, random_state=0),
    "svm": add_scaler(svm.SVC()),
    "boosting": ensemble.HistGradientBoostingClassifier(max_iter=50),
}
REGRESSORS = {
    "tree": tree.DecisionTreeRegressor(random_state=0),
    "neighbors": add_scaler(neighbors.KNeighborsRegressor()),
    "linear": add_scaler(linear_model.Ridge()),
    "forest": ensemble.RandomForestRegressor(20, max_features=0.5, random_state=0),
    "extra_trees": ensemble.ExtraTreesRegressor(60, max_features=0.5, random_state=0),
    "svm": TransformedTargetRegressor(add_scaler(svm.SVR()), transformer=StandardScaler()),
    "boosting": ensemble.HistGradientBoostingRegressor(max_iter=50),
}
ALTERNATIVES = ("linear", "svm", "extra_trees", "boosting")


def load_catalogue(name: str, seed: int, target_column: int | None = None) -> Population:
    """Return random rows, one-hot encoded. A `target_column` makes a regression of that feature."""
    dataset = open_source(name)
    rows = np.random.default_rng(seed).permutation(dataset.n_rows)[:POPULATION_ROWS]
    table = dataset.read(0, dataset.n_rows)[rows]
    frame, y = pd.DataFrame(table.matrix).fillna(-1), dataset.read_labels(0, dataset.n_rows)[rows]
    if target_column is not None:
        y = frame.pop(target_column).to_numpy(float)
    nominal = [int(index) for index in np.flatnonzero(table.layout.cardinalities)]
    frame = pd.get_dummies(frame, columns=nominal, dtype=float)
    is_common = (frame != 0).mean() >= 0.05  # Rare categories would only slow the fits.
    return frame.loc[:, is_common].to_numpy(), y


def make_linear(seed: int, width: int, norm: float, offset: float | None = None) -> Population:
    """Return a linear signal of this `norm`: with unit noise, or with an `offset` as log odds."""
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(POPULATION_ROWS, width)), rng.normal(size=width)
    signal = X @ weights * norm / np.linalg.norm(weights)
    if offset is None:
        return X, signal + rng.normal(size=len(X))
    return X, (rng.random(len(X)) < expit(signal + offset)).astype(int)


def generate_rows(name: str, seed: int, **options: Any) -> Population:
    make = getattr(datasets, f"make_{name}")
    X, y = make(n_samples=POPULATION_ROWS, random_state=seed, **options)
    return X, y.astype(int) if name == "hastie_10_2" else y


class Problem(NamedTuple):
    name: str
    load: Callable[..., Population]
    row_count: int
    models: str


def define_catalogue(name: str, row_count: int, models: str, **options: Any) -> Problem:
    return Problem(name, partial(load_catalogue, name.split()[0], **options), row_count, models)


def define_generator(name: str, row_count: int, models: str, **options: Any) -> Problem:
    load = partial(generate_rows, name.split()[0]) if "width" not in options else make_linear
    return Problem(name, partial(load, **options), row_count, models)


_TREE, _BAYES = "tree linear forest svm", "bayes linear forest boosting"
_NEIGHBORS = "neighbors linear extra_trees svm"
_TREE_REGRESSORS, _NEIGHBOR_REGRESSORS = "tree linear forest boosting", _NEIGHBORS
_CLUSTERS = {"n_informative": 8, "n_clusters_per_class": 3}
REPORTED_PROBLEMS = [
    define_catalogue("adult", 2000, _TREE),
    define_catalogue("census-income", 2000, "tree bayes linear forest"),
    define_catalogue("connect-4", 1000, _NEIGHBORS),
    define_catalogue("covertype", 1000, _TREE),
    define_catalogue("segment", 400, _NEIGHBORS),
    define_catalogue("thyroid", 1200, _TREE),
    define_generator("hastie_10_2", 1000, "tree linear svm boosting"),
    define_generator("moons", 2000, _TREE, noise=0.35),
    define_generator("gaussian_quantiles", 800, _NEIGHBORS, n_features=5),
    define_generator(
        "linear log odds", 3000, "tree bayes linear neighbors", width=10, norm=2, offset=0
    ),
    define_generator("linear log odds, rare", 2000, _TREE, width=15, norm=2, offset=-4),
    define_catalogue("covertype elevation", 800, _TREE_REGRESSORS, target_column=0),
    define_catalogue("adult age", 1500, _TREE_REGRESSORS, target_column=0),
    define_generator("friedman1", 600, _TREE_REGRESSORS, noise=1),
    define_generator("friedman2", 600, _NEIGHBOR_REGRESSORS, noise=125),
    define_generator("linear", 1000, _NEIGHBOR_REGRESSORS, width=10, norm=1),
]
TUNING_PROBLEMS = [
    define_catalogue("waveform:40000", 2000, _TREE),
    define_catalogue("waveform-40", 600, "bayes linear forest svm"),
    define_catalogue("digits", 350, _NEIGHBORS),
    define_generator("classification", 1000, _NEIGHBORS, flip_y=0.1, **_CLUSTERS),
    define_generator("classification noisy", 2000, _TREE, flip_y=0.4, n_features=8),
    define_generator("classification rare", 1500, _BAYES, weights=[0.93], **_CLUSTERS),
    define_generator("circles", 1500, _NEIGHBORS, noise=0.2, factor=0.5),
    define_generator("blobs", 2000, "bayes linear forest svm", cluster_std=4),
    define_catalogue("waveform:40000 x10", 1000, _TREE_REGRESSORS, target_column=10),
    define_catalogue("digits pixel", 350, _NEIGHBOR_REGRESSORS, target_column=20),
    define_generator("friedman3", 600, _TREE_REGRESSORS, noise=0.1),
    define_generator("sparse_uncorrelated", 500, _NEIGHBOR_REGRESSORS),
]
TOY_PROBLEMS = [define_generator("circles", 200, "linear", noise=0.1, factor=0.5)]


def classify_gains(data_gain: float, model_gain: float) -> str:
    """Return the right verdict for these fractions of the loss, or "close"."""
    if max(data_gain, model_gain) < MIN_RELATIVE_GAIN:
        return "plateau"
    if data_gain >= 2 * model_gain:
        return "more_data"
    return "different_model" if model_gain >= 2 * data_gain else "close"


@dataclass
class SampledProblem:
    """A problem's rows, the first `problem.row_count` of which are diagnosed."""

    problem: Problem
    seed: int
    cache_directory: Path

    def load_or_compute(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        text = repr((self.problem.name, self.problem.row_count, self.seed, key))
        path = self.cache_directory / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())

    @cached_property
    def population(self) -> Population:
        return self.load_or_compute("rows", None, partial(self.problem.load, seed=self.seed))

    @cached_property
    def scoring(self) -> str:
        y = self.population[1][: self.problem.row_count]
        if y.dtype.kind == "f":
            return "neg_mean_squared_error"
        shares = pd.Series(y).value_counts(normalize=True)
        if shares.max() < 0.85:
            return "accuracy"
        return "average_precision" if len(shares) == 2 else "balanced_accuracy"

    @property
    def models(self) -> dict[str, BaseEstimator]:
        return REGRESSORS if self.scoring == "neg_mean_squared_error" else CLASSIFIERS

    def measure_loss(self, estimator: BaseEstimator, factor: int = 1) -> float:
        """Return the mean loss of plain fits on `factor` times the problem's rows."""
        X, y = self.population
        if self.scoring == "average_precision":
            y = y == np.bincount(y).argmin()
        row_count, scorer = self.problem.row_count, get_scorer(self.scoring)

        def score_sample(index: int) -> float:
            rows = np.random.default_rng(index).permutation(len(y)) if index else np.arange(len(y))
            train, test = rows[: factor * row_count], rows[4 * row_count :][:MAX_TEST_ROWS]
            return scorer(clone(estimator).fit(X[train], y[train]), X[test], y[test])

        key = " ".join(repr(estimator).split()), factor
        scores = self.load_or_compute(
            "scores", key, lambda: [score_sample(index) for index in range(SAMPLE_COUNT)]
        )
        return float((self.models is CLASSIFIERS) - np.mean(scores))

    def measure_gains(self, model: str) -> tuple[float, float, float]:
        """Return the model's loss, and the fractions of it that the two actions gain."""
        alternatives = [clone(self.models[name]) for name in ALTERNATIVES]
        if self.scoring == "balanced_accuracy":
            for each in alternatives:
                (each[-1] if isinstance(each, Pipeline) else each).class_weight = "balanced"
        loss, larger_loss = (self.measure_loss(self.models[model], factor) for factor in (1, 4))
        return loss, 1 - larger_loss / loss, 1 - min(map(self.measure_loss, alternatives)) / loss

    def fit_cube(self, model: str) -> xr.Dataset:
        X, y = (values[: self.problem.row_count] for values in self.population)

        def run_diagnosis() -> xr.Dataset:
            out = self.cache_directory / str(self.seed)  # The models share their reference fits.
            options = {"out": out, "executor": "serial", "progress": False}
            cube = bvdask.diagnose(self.models[model], X, y, **options).cube
            cube.encoding["references"].load()
            return cube.load()

        return self.load_or_compute("cube", model, run_diagnosis)

    def evaluate_case(self, model: str) -> dict[str, Any]:
        loss, data_gain, model_gain = self.measure_gains(model)
        advice = analyse(self.fit_cube(model)).advice.iloc[0]
        assert advice["scoring"] == self.scoring, (self.problem.name, advice["scoring"])
        advised_gain = data_gain if advice["verdict"] == "more_data" else 0
        if advice["verdict"] == "different_model":
            _, named_model = create_estimator(advice["best_other_spec"], Path())
            advised_gain = 1 - self.measure_loss(named_model) / loss
        percentages = {
            "More data, %": data_gain,
            "Forecast, %": advice["gain_4x"] / loss,
            "Best model, %": model_gain,
            "Estimate, %": advice["model_gain"] / loss,
            "Regret, %": max(data_gain, model_gain, advised_gain, 0) - advised_gain,
        }
        return {
            "Data": self.problem.name,
            "Rows": self.problem.row_count,
            "Model": model,
            "Metric": advice["metric_label"],
            "Loss": loss,
            **{name: round(100 * value, 1) for name, value in percentages.items()},
            "Truth": classify_gains(data_gain, model_gain),
            "Verdict": advice["verdict"],
        }


def iter_cases(
    problems: list[Problem], first_seed: int, cache_directory: Path
) -> Iterator[tuple[SampledProblem, str]]:
    cache_directory.mkdir(parents=True, exist_ok=True)
    for seed, problem in enumerate(problems, first_seed):
        sampled = SampledProblem(problem, seed, cache_directory)
        yield from ((sampled, model) for model in problem.models.split())


def summarize_cases(name: str, cases: pd.DataFrame) -> dict[str, Any]:
    decisive = cases[cases["Truth"] != "close"]
    right_count = int((decisive["Truth"] == decisive["Verdict"]).sum())
    return {
        "Truth": name,
        "Cases": len(cases),
        "Decisive": len(decisive),
        "Right": right_count,
        "Right, %": 100 * right_count / len(decisive) if len(decisive) else "",
        "Abstains, %": 100 * cases["Verdict"].isin(ABSTENTIONS).mean(),
        "Mean regret, %": cases["Regret, %"].mean(),
        "Largest regret, %": cases["Regret, %"].max(),
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--tuning", action="store_true", help="run the tuning cases; write no page")
    parser.add_argument(
        "--cache", type=Path, help="keep the truths and cubes here, to advise without refitting"
    )
    arguments = parser.parse_args()
    problems, first_seed = (TUNING_PROBLEMS, 0) if arguments.tuning else (REPORTED_PROBLEMS, 100)
    problems = TOY_PROBLEMS if arguments.toy else problems
    with (
        tempfile.TemporaryDirectory() as scratch,
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore"),
    ):
        cases = iter_cases(problems, first_seed, arguments.cache or Path(scratch))
        rows = [sampled.evaluate_case(model) for sampled, model in cases]
    table = pd.DataFrame(rows)
    summary = [summarize_cases("all", table)]
    summary += [summarize_cases(str(name), group) for name, group in table.groupby("Truth")]
    is_unpublished = arguments.toy or arguments.tuning
    publish_tables("verdicts", "Verdicts", METHOD, summary, rows, toy=is_unpublished)


if __name__ == "__main__":
    main()
