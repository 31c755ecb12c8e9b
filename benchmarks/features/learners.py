"""Each learner's `fit` and `predict` against scikit-learn's nearest, on one core."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from benchmarks.harness import (
    build_mean_row,
    build_speed_row,
    measure_call,
    measure_time_and_memory,
    run_python,
)
from bvdask import learners
from bvdask.algorithms import resolve
from bvdask.datasets import generate_waveform, open_source
from bvdask.study.declaration import load_study

METHOD = """
**Learners** are timed on one core, and predict as many new rows as they were fitted on. The peer
of `c45` is `DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)`, which takes nominal
codes for numbers, and that of `multiboost` is AdaBoost of ten of them. `GaussianNB` gets sparse
rows made dense and missing values as zeros, beforehand. The *largest size* is that of one of
Brain and Webb's datasets, and the script that fits the largest also makes its rows.
"""
TREE = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0)
PEERS = {
    "c45": TREE,
    "naive_bayes": GaussianNB(),
    "multiboost": AdaBoostClassifier(TREE, n_estimators=10),
}
ON_EVERY_PROBLEM = ["c45", "naive_bayes", "kdb"]
OTHERS = ["multiboost", "oblique_tree", "naive_bayes_discrete", "selective_kdb"]
ECOC_MODELS = {
    "Gaussian SVM": (learners.GaussianSVM(), SVC()),
    "polynomial SVM": (learners.PolynomialSVM(), SVC(kernel="poly", degree=2, gamma=1, coef0=1)),
    "network": (learners.LevenbergMarquardtNetwork(random_state=0), None),
    "ECOC of 30 SVMs": (
        learners.ECOCClassifier(learners.GaussianSVM(), n_columns=30, random_state=0),
        OutputCodeClassifier(SVC(), code_size=10, random_state=0),
    ),
}
LARGE_FIT = """
from bvdask.datasets import generate_waveform
from bvdask.learners import C45Classifier
sample = generate_waveform(2**20, 0, 0)
C45Classifier().fit(sample.X.matrix, sample.y)
"""


class Problem(NamedTuple):
    """The first half of the rows is for training."""

    name: str
    X: Any
    y: Any
    nominal: dict[int, int] | None = None

    def measure_model(self, model: Any) -> dict[str, Any]:
        half = len(self.y) // 2
        train, test = self.X[:half], self.X[half:]
        return {
            "fit": measure_call(partial(model.fit, train, self.y[:half])),
            "predict": measure_call(partial(model.predict, test)),
        }


def make_waveform(n_rows: int) -> Problem:
    sample = generate_waveform(2 * n_rows, 0, 0)
    return Problem("waveform", sample.X.matrix, sample.y)


def iter_edge_cases(n_rows: int) -> Iterator[Problem]:
    rng, n = np.random.default_rng(0), 2 * n_rows

    def make_labels(X: Any, count: int) -> Any:
        signal = X[:, :3].sum(axis=1) + rng.normal(size=len(X)) / 2
        return signal.argsort().argsort() * count // len(X)

    X = rng.normal(size=(n, 20))
    yield Problem("continuous", X, make_labels(X, 2))
    yield Problem("200 classes", X[: n // 4], make_labels(X[: n // 4], 200))
    yield Problem("half missing", np.where(rng.random(X.shape) < 0.5, np.nan, X), make_labels(X, 2))
    yield Problem("heavy duplicates", X.round(), make_labels(X, 2))
    codes = rng.integers(3, size=(n, 42))
    yield Problem("nominal", codes * 1.0, make_labels(codes, 3), dict.fromkeys(range(42), 3))
    codes = rng.integers(3000, size=(n, 3))
    y = make_labels(rng.normal(size=3000)[codes] + X[:, :3], 2)
    yield Problem(
        "3,000 categories", np.hstack([codes, X[:, :5]]), y, dict.fromkeys(range(3), 3000)
    )
    X = rng.normal(size=(n // 16, min(n, 2000)))
    yield Problem("wide", X, make_labels(X, 2))
    X = rng.normal(size=(n // 4, 500)) * (rng.random((n // 4, 500)) < 0.02)
    yield Problem(
        "sparse, 2% stored", sparse.csr_matrix(X), make_labels(X @ rng.normal(size=(500, 3)), 2)
    )
    x = rng.permutation(n // 2)
    yield Problem("very deep tree", x[:, None] * 1.0, x // 60 % 2)


def compare_with_peer(name: str, ours: Any, peer: Any, problem: Problem) -> Iterator[dict]:
    input_description = f"{problem.name}, {len(problem.y) // 2:,} × {problem.X.shape[1]:,}"
    measurements = problem.measure_model(ours)
    if isinstance(peer, GaussianNB):
        dense = problem.X.toarray() if sparse.issparse(problem.X) else problem.X
        problem = problem._replace(X=np.nan_to_num(dense))
        if len(problem.nominal or ()) == dense.shape[1]:
            peer = CategoricalNB()
    peer_measurements = {} if peer is None else problem.measure_model(clone(peer))
    for step, measurement in measurements.items():
        comparison: tuple = ()
        if other := peer_measurements.get(step):
            difference = np.mean(measurement.result != other.result) if step == "predict" else None
            comparison = (f"`{type(peer).__name__}`", other.seconds, difference)
        yield build_speed_row(name, f"`{step}`", input_description, measurement, *comparison)


def measure_built_in(name: str, problem: Problem) -> Iterator[dict]:
    ours = clone(resolve(name).estimator).set_params(nominal=problem.nominal)
    return compare_with_peer(f"`{name}`", ours, PEERS.get(name), problem)


def compare_at_largest_size(data: str) -> dict:
    dataset = open_source(data)
    size = 2 ** ((2 * dataset.n_rows // 3).bit_length() - 1)
    sample = dataset.take(np.random.default_rng(0).permutation(dataset.n_rows)[:size])
    nominal = {index: int(n) for index, n in enumerate(dataset.layout.cardinalities) if n} or None
    X = sample.X.matrix
    ours = measure_call(partial(learners.C45Classifier(nominal=nominal).fit, X, sample.y))
    peer_seconds = measure_call(
        partial(clone(TREE).fit, np.nan_to_num(X, nan=-1).astype("f4"), sample.y)
    )
    input_description = f"{dataset.name}, {size:,} × {X.shape[1]}"
    return build_speed_row(
        "`c45`, largest size",
        "`fit`",
        input_description,
        ours,
        "`DecisionTreeClassifier`",
        peer_seconds.seconds,
    )


def _iter_learner_rows(toy: bool) -> Iterator[dict]:
    small, typical = (32, 64) if toy else (256, 32_768)
    plain = [make_waveform(small), make_waveform(typical)]
    edge_cases = [make_waveform(10 * typical), *iter_edge_cases(typical)]
    for name in ON_EVERY_PROBLEM + OTHERS:
        plain[0].measure_model(clone(resolve(name).estimator))  # Compiles.
        for problem in plain + edge_cases * (name in ON_EVERY_PROBLEM):
            yield from measure_built_in(name, problem)
    # Ours standardise their rows, so the peers get them that way too.
    scaled = [
        problem._replace(X=scale(problem.X))
        for problem in map(make_waveform, [small] if toy else [small, 2048])
    ]
    for name, (ours, peer) in ECOC_MODELS.items():
        scaled[0].measure_model(ours)  # Compiles.
        for problem in scaled:
            yield from compare_with_peer(name, ours, peer, problem)
    paper = [source.location for source in load_study("brain_webb_2002").datasets]
    largest = [compare_at_largest_size(data) for data in (["digits"] if toy else paper)]
    yield from [*largest, build_mean_row(largest, "Input") | {"Feature": largest[0]["Feature"]}]


def iter_rows(toy: bool) -> Iterator[dict]:
    with threadpool_limits(1):
        yield from _iter_learner_rows(toy)
    if not toy:
        script = measure_time_and_memory(partial(run_python, "-c", LARGE_FIT))
        yield build_speed_row("`c45`, largest size", "a script", "waveform, 1,048,576 × 21", script)
