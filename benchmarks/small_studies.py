"""Small studies from Python against scikit-learn's `learning_curve` and against mlxtend."""

import time
from collections.abc import Callable
from statistics import mean, median
from typing import NamedTuple

from benchmarks.harness import create_parser, publish_tables, run_python

METHOD = """
Both sides make the same number of fits on the same training sizes of `make_classification`'s 20
columns, with their default options. They run alternately, {repeats} times each after one warm-up,
on new data each time, and the seconds are medians. bvdask's include computing the decomposition.
A *later call* runs in a process that has made such a call before. A *script* is a new process,
imports included. *Error* is the mean error rate at the largest training size.

`LogisticRegression` is compared with `learning_curve` under repeated 3-fold cross-validation. `c45`
is compared with mlxtend's `bias_variance_decomp` of scikit-learn's entropy tree, which is a
different learner on bootstrap samples, so its error differs somewhat.
"""
MLXTEND_RUNS = 67  # With 3 folds, the nearest to mlxtend's default of 200 rounds.
SIZES = [32, 64, 128, 256, 512]
LOGISTIC_IMPORT = "from sklearn.linear_model import LogisticRegression"
DATA = """
from sklearn.datasets import make_classification
X, y = make_classification({n_rows}, random_state={seed})
"""
BVDASK = """
import bvdask
cube = bvdask.learning_curves({arguments})
error = cube.bv.decompose().compute()["error"].values[0, -1]
"""
LEARNING_CURVE = """
from sklearn.model_selection import RepeatedKFold, learning_curve
cv = RepeatedKFold(n_splits=3, n_repeats={runs}, random_state=0)
_, _, scores = learning_curve(
    LogisticRegression(), X, y, train_sizes={sizes}, cv=cv, shuffle=True, random_state=0
)
error = 1 - scores[-1].mean()
"""
MLXTEND = """
from mlxtend.evaluate import bias_variance_decomp
from sklearn.tree import DecisionTreeClassifier
tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0)
n_train, n_rounds = 2 * len(y) // 3, 3 * {runs}
error, _, _ = bias_variance_decomp(
    tree, X[:n_train], y[:n_train], X[n_train:], y[n_train:], num_rounds=n_rounds, random_seed=0
)
"""


class Timing(NamedTuple):
    seconds: float
    error: float
    n_fits: int


class Workload(NamedTuple):
    """Python source, so that the same code is timed in this process and as a script."""

    n_rows: int
    source: str
    """Assigns `error`, given `X` and `y`."""
    fit_count_expression: str

    def build_script(self, seed: int = 0) -> str:
        return DATA.format(n_rows=self.n_rows, seed=seed) + self.source

    def time_call(self, seed: int) -> Timing:
        namespace: dict = {}
        exec(DATA.format(n_rows=self.n_rows, seed=seed), namespace)
        start = time.perf_counter()
        exec(self.source, namespace)
        seconds = time.perf_counter() - start
        return Timing(seconds, namespace["error"], eval(self.fit_count_expression, namespace))

    def time_script(self, seed: int) -> Timing:
        report = f"print(error, {self.fit_count_expression})"
        measurement = run_python("-c", self.build_script(seed) + report)
        error, n_fits = measurement.output.split()[-2:]
        return Timing(measurement.seconds, float(error), int(n_fits))


def build_study(n_rows: int, arguments: str, imports: str = "") -> Workload:
    source = imports + BVDASK.format(arguments=arguments)
    return Workload(n_rows, source, "int((cube['fit_seconds'].values >= 0).sum())")


def build_logistic_pair(n_rows: int, runs: int) -> tuple[Workload, Workload]:
    arguments = f"LogisticRegression(), X, y, runs={runs}, sizes={SIZES}"
    source = LOGISTIC_IMPORT + LEARNING_CURVE.format(runs=runs, sizes=SIZES)
    return build_study(n_rows, arguments, LOGISTIC_IMPORT), Workload(n_rows, source, "scores.size")


def build_tree_pair(n_rows: int, runs: int) -> tuple[Workload, Workload]:
    study = build_study(n_rows, f"'c45', X, y, runs={runs}, sizes='all'")
    return study, Workload(n_rows, MLXTEND.format(runs=runs), "n_rounds")


def summarize_timings(timings: tuple[Timing, ...]) -> Timing:
    seconds, errors, fit_counts = zip(*timings, strict=True)
    return Timing(median(seconds), float(mean(errors)), min(fit_counts))


def compare_workloads(
    pair: tuple[Workload, Workload], timer: Callable[[Workload, int], Timing], repeats: int
) -> dict:
    rounds = [[timer(workload, seed) for workload in pair] for seed in range(1 + repeats)]
    ours, peer = map(summarize_timings, zip(*rounds[1:], strict=True))  # Round 0 is the warm-up.
    return {
        "Rows": pair[0].n_rows,
        "Fits": ours.n_fits,
        "Peer's fits": peer.n_fits,
        "Error": ours.error,
        "Peer's error": peer.error,
        "Seconds": ours.seconds,
        "Peer's seconds": peer.seconds,
        "Time ratio": ours.seconds / peer.seconds,
    }


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    repeats, logistic_runs, tree_runs = (1, 2, 2) if toy else (9, 10, MLXTEND_RUNS)
    logistic, tree = build_logistic_pair(1000, logistic_runs), build_tree_pair(1500, tree_runs)
    rows = [
        {"Study": study, "Timed as": mode}
        | compare_workloads(pair, timer, repeats)
        | {"Target ratio": f"at most {target}"}
        for study, pair, mode, timer, target in [
            ("`LogisticRegression`", logistic, "later call", Workload.time_call, 1),
            ("`LogisticRegression`", logistic, "script", Workload.time_script, 1.6),
            ("`c45`", tree, "later call", Workload.time_call, 0.2),
        ]
    ]
    publish_tables("small_studies", "Small studies", METHOD.format(repeats=repeats), rows, toy=toy)


if __name__ == "__main__":
    main()
