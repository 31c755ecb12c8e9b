"""Smith & Windeatt's SVM grids against scikit-learn's OutputCodeClassifier(SVC)."""

import gc
import itertools
import os
import tempfile
import time
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.harness import create_parser, publish_tables, run_python
from bvdask import open_cube
from bvdask.datasets import Source, open_source

STUDY = tomllib.loads((Path(__file__).parents[1] / "studies/smith_windeatt_2009.toml").read_text())
GRIDS = {entry["name"]: entry["grid"] for entry in STUDY["algorithms"]}
COLUMNS, SAMPLED_COLUMNS = 200, 2
MAX_ITERATIONS = 200_000

METHOD = f"""
bvdask is timed on the whole command, start-up, statistics and report included:
`python -m bvdask.study smith_windeatt_2009 --algorithms ecoc_gaussian ecoc_polynomial`.

**scikit-learn's time is extrapolated from a sample.** Every cell of both grids is fitted and tested
on one split with {SAMPLED_COLUMNS} columns, in CPU time, which is scaled to {COLUMNS} columns and
all the runs. It is then divided by the cores, as if it ran in parallel at no cost.
`OutputCodeClassifier` cannot bootstrap each column, so a bootstrapped cell gives its columns one
replicate. Three things favour scikit-learn: libsvm is stopped at {MAX_ITERATIONS:,} iterations and
charged only for those, the time of the same ensemble around a dummy classifier is subtracted, and
some of its random columns hold one class only and cost nothing.
"""


def iter_grid_svcs() -> Iterator[tuple[SVC, bool]]:
    """Yield each grid point as an SVC and whether it is bootstrapped."""
    gaussian, polynomial = GRIDS["ecoc_gaussian"], GRIDS["ecoc_polynomial"]
    for sigma, C, bootstrap in itertools.product(*gaussian.values()):
        yield SVC(C=C, gamma=1 / (2 * sigma**2), max_iter=MAX_ITERATIONS), bootstrap
    for degree, C, bootstrap in itertools.product(*polynomial.values()):
        kernel = {"kernel": "poly", "degree": degree, "gamma": 1, "coef0": 1}
        yield SVC(C=C, max_iter=MAX_ITERATIONS, **kernel), bootstrap


def time_peer(base: Any, X: Any, y: Any, X_test: Any, seed: int) -> tuple[float, int]:
    """Return the CPU seconds to fit and test the sampled columns, and how many hit `max_iter`."""
    code_size = (SAMPLED_COLUMNS + 0.5) / len(np.unique(y))  # It rounds the length down.
    start = time.process_time()
    model = OutputCodeClassifier(base, code_size=code_size, random_state=seed).fit(X, y)
    model.predict(X_test)
    seconds = time.process_time() - start
    return seconds, sum(getattr(estimator, "fit_status_", 0) for estimator in model.estimators_)


def build_peer_row(name: str, runs: int, stride: int) -> dict[str, Any]:
    dataset = open_source(Source(name))
    rows = dataset.take(np.arange(dataset.n_rows))
    X, X_test, y, _ = train_test_split(
        rows.X.matrix, rows.y, train_size=STUDY["train_fraction"], stratify=rows.y, random_state=0
    )
    scaler = make_pipeline(SimpleImputer(), StandardScaler()).fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    overhead = min(time_peer(DummyClassifier(), X, y, X_test, seed)[0] for seed in range(5))
    rng, costs = np.random.default_rng(0), []
    for seed, (svc, bootstrap) in enumerate(list(iter_grid_svcs())[::stride]):
        sample = rng.integers(len(y), size=len(y)) if bootstrap else np.arange(len(y))
        costs.append(time_peer(svc, X[sample], y[sample], X_test, seed))
    seconds, capped = np.transpose(costs)
    scale = stride * runs * COLUMNS / SAMPLED_COLUMNS
    return {
        "dataset": name,
        "sampled columns": SAMPLED_COLUMNS * len(costs),
        "stopped at the cap": int(capped.sum()),
        "scikit-learn, CPU seconds": float(np.maximum(seconds - overhead, 0).sum() * scale),
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--out", type=Path, help="keep the study's results in this new directory")
    arguments = parser.parse_args()
    if arguments.out and any(arguments.out.glob("*.zarr")):
        parser.error(
            f"{arguments.out} holds results, so the study would only resume. Name another."
        )
    toy = arguments.toy
    datasets, runs = (["waveform:100"], 2) if toy else (STUDY["datasets"], STUDY["runs"])
    grids = ["ecoc_gaussian"] if toy else ["ecoc_gaussian", "ecoc_polynomial"]

    warnings.simplefilter("ignore", ConvergenceWarning)
    gc.freeze()  # One full collection, scaled up with the sample, would count as minutes.
    with threadpool_limits(1):
        peers = [build_peer_row(name, runs, stride=9 if toy else 1) for name in datasets]
    cores = os.cpu_count() or 1
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = Path(arguments.out or temporary_directory)
        ours = run_python(
            *("-m", "bvdask.study", "smith_windeatt_2009"),
            *("--algorithms", *grids),
            *("--data", *datasets, "--runs", runs, "--workers", cores),
            *("--out", out),
        )
        n_fitted = sum(
            int((open_cube(path)["status"] == "done").sum()) for path in out.glob("*.zarr")
        )
    peer_seconds = sum(row["scikit-learn, CPU seconds"] for row in peers) / cores
    total = {
        "ensembles fitted": n_fitted,
        "bvdask, seconds": ours.seconds,
        "scikit-learn, seconds (extrapolated)": peer_seconds,
        "times faster": peer_seconds / ours.seconds,
    }
    publish_tables("ecoc", "ECOC: the SVM grids", METHOD, [total], peers, toy=toy)


if __name__ == "__main__":
    main()
