"""Do the 95% intervals of `cube.bv.score` cover the truth? A simulation on Gaussian classes."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit
from sklearn import metrics

from benchmarks import harness
from bvdask import from_predictions
from bvdask.sampling import Protocol

RUNS, FRESH_TEST_ROWS = 10, 4000
CLASS_SHIFTS = np.array([1.0, 0.8, 0.6, 0.4, 0.2, 0.0])
WEIGHTED_ERROR = "weighted error"

METHOD = """
Each simulated dataset is a fresh draw of two Gaussian classes in 6 features, studied with 10 runs
by a linear model and by a 16-leaf tree with fixed splits. The truth at each training size is
scikit-learn's metric, averaged over {models} models that are each fitted and tested on fresh rows.
Weighted error uses log-normal weights that grow with the first feature; the others are unweighted.

*Covered* is the percentage of datasets whose interval held the truth; the target is 90. *Width* is
the intervals' mean width over the least that would do, which is twice the 95th percentile of the
estimates' distance from the truth; the target is at most 1.6. No constant was tuned on these cases.
"""


class SimulationCase(NamedTuple):
    rows: int
    positive_share: float
    sizes: tuple[int, ...]
    protocol: Protocol = Protocol()


CASES = [
    SimulationCase(360, 0.5, (60, 240)),
    SimulationCase(1500, 0.1, (250, 1000)),
    SimulationCase(900, 0.3, (150, 600), Protocol("holdout", 1, 2 / 3)),
]


def generate_rows(rows: int, share: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    y = (rng.random(rows) < share).astype(int)
    X = rng.normal(size=(rows, len(CLASS_SHIFTS))) + np.outer(y - 0.5, CLASS_SHIFTS)
    return X, y, np.exp(0.4 * X[:, 0] + 0.6 * rng.normal(size=rows))


def predict_linear(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    counts = np.bincount(y, minlength=2) + 1
    negative, positive = np.stack([1 - y, y]) @ X / counts[:, None]
    margin = (X_test - (negative + positive) / 2) @ (positive - negative)
    return expit(margin + np.log(counts[1] / counts[0]))


def predict_tree(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    leaves, test_leaves = ((rows[:, :4] > 0) @ [1, 2, 4, 8] for rows in (X, X_test))
    return ((np.bincount(leaves, y, 16) + 0.5) / (np.bincount(leaves, None, 16) + 1))[test_leaves]


LEARNERS = {"linear": predict_linear, "tree": predict_tree}


def estimate_true_scores(case: SimulationCase, models: int, rng: np.random.Generator) -> pd.Series:
    records = []
    for size, (name, predict) in product(case.sizes, LEARNERS.items()):
        for _ in range(models):
            X, y, _ = generate_rows(size, case.positive_share, rng)
            X_test, y_test, weight = generate_rows(FRESH_TEST_ROWS, case.positive_share, rng)
            positive = predict(X, y, X_test)
            scores = {
                "neg_log_loss": np.log(np.where(y_test, positive, 1 - positive)).mean(),
                "roc_auc": metrics.roc_auc_score(y_test, positive),
                WEIGHTED_ERROR: np.average((positive > 0.5) == y_test, weights=weight),
            }
            records += [(metric, name, size, value) for metric, value in scores.items()]
    frame = pd.DataFrame(records, columns=["scoring", "algorithm", "size", "truth"])
    return frame.groupby(["scoring", "algorithm", "size"])["truth"].mean()


def simulate_scores(case: SimulationCase, rng: np.random.Generator) -> pd.DataFrame:
    """Return the scores and intervals of a study of one new dataset."""
    X, y, weight = generate_rows(case.rows, case.positive_share, rng)
    positive = np.full((len(LEARNERS), len(case.sizes), RUNS, case.rows), np.nan)
    seed, test_fold = int(rng.integers(2**31)), np.empty((RUNS, case.rows), np.int8)
    for run in range(RUNS):
        split = case.protocol.split(case.rows, seed, run)
        test_fold[run] = split.get_test_folds(0, case.rows)
        for fold in range(case.protocol.folds):
            pool, tested = split.get_sample_rows(fold, max(case.sizes)), test_fold[run] == fold
            for index, predict in enumerate(LEARNERS.values()):
                for size_index, size in enumerate(case.sizes):
                    sample = pool[:size]
                    positive[index, size_index, run, tested] = predict(
                        X[sample], y[sample], X[tested]
                    )
    cube = from_predictions(
        dict(zip(LEARNERS, np.where(np.isnan(positive), -1, positive > 0.5), strict=True)),
        y,
        sizes=case.sizes,
        probabilities=dict(zip(LEARNERS, np.stack([1 - positive, positive], -1), strict=True)),
    )
    cube = cube.assign(test_fold=(("run", "instance"), test_fold))
    cube = cube.assign_attrs(protocol=case.protocol.serialize())
    weighted = cube.assign(sample_weight=("instance", weight))
    scores = [
        cube.bv.score(["neg_log_loss", "roc_auc"]),
        weighted.bv.score({WEIGHTED_ERROR: "accuracy"}),
    ]
    return xr.concat(scores, "scoring").to_dataframe()


def measure_coverage(case: SimulationCase, datasets: int, models: int, seed: int) -> list[dict]:
    rng = np.random.default_rng([seed, case.rows])
    truths = estimate_true_scores(case, models, rng)
    scores = pd.concat(simulate_scores(case, rng) for _ in range(datasets))
    table = []
    for (metric, name, size), cell in scores.groupby(["scoring", "algorithm", "size"]):
        truth, low, high = truths[metric, name, size], cell["score_low"], cell["score_high"]
        minimum_width = 2 * (cell["score"] - truth).abs().quantile(0.95)
        row = {"metric": metric, "protocol": case.protocol.name, "rows": case.rows}
        row |= {"positives": f"{case.positive_share:.0%}", "learner": name, "size": int(size)}
        row |= {"datasets": datasets, "covered": 100 * ((low <= truth) & (truth <= high)).mean()}
        table.append(row | {"width": (high - low).mean() / minimum_width})
    return table


def main() -> None:
    parser = harness.create_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    cases, datasets, models = (CASES[:1], 12, 20) if arguments.toy else (CASES, 200, 500)
    table = [
        row for case in cases for row in measure_coverage(case, datasets, models, arguments.seed)
    ]
    worst = [
        {
            "metric": metric,
            "least covered": cells["covered"].min(),
            "mean covered": cells["covered"].mean(),
            "greatest width": cells["width"].max(),
            "mean width": cells["width"].mean(),
        }
        for metric, cells in pd.DataFrame(table).groupby("metric")
    ]
    title, method = "Coverage of the scores' intervals", METHOD.format(models=models)
    harness.publish_tables("score_coverage", title, method, worst, table, toy=arguments.toy)


if __name__ == "__main__":
    main()
