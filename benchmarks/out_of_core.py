"""C4.5 and MultiBoost on samples larger than a worker's memory, and the effect of rounding."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import create_parser, publish_tables, run_study
from bvdask import open_cube
from bvdask.datasets import Source, open_source
from bvdask.learners import C45Classifier, MultiBoostClassifier
from tests.learners.trees.tables import make_random_problem
from tests.learners.trees.workspaces import fit_in_memory, fit_out_of_core, have_same_trees

METHOD = """
Each row is the `learning_curves` command for one cell: one run of a holdout on stored waveform,
with a test row for every 32 training rows. The memory limit decides whether it is out of core.
"Seconds" includes starting the cluster, shuffling the sample, predicting and the report. "Fit
seconds" is the cube's `fit_seconds`, a sum over tasks. Memory is the peak of all processes
together, and a killed worker is seen as a process beyond those started. Sampling memory takes time
from two busy workers, so only the largest cells are sampled.
"""
ROUNDING_METHOD = """
Seeded tables of 4 to 2,900 rows, with mixed columns, are fitted in memory and out of core, where a
task holds a quarter of the rows. The routes add the same weights in different orders. Weights are
fractional if they are given so, if missing values divide rows, or after boosting's first tree. A
model differs if any split or leaf's class does. Predictions are for training and test rows.
"""
_TRAIN_ROWS_PER_TEST_ROW = 32


class StudyResult(NamedTuple):
    row: dict[str, Any]
    predictions: np.ndarray


def measure_study(
    algorithm: str, size: int, workers: int = 2, limit: str = "1GB", sample_memory: bool = False
) -> StudyResult:
    row_count = size + size // _TRAIN_ROWS_PER_TEST_ROW
    open_source(Source(f"waveform:{row_count}"))
    with tempfile.TemporaryDirectory() as out:
        measurement = run_study(
            *("--data", f"waveform:{row_count}", "--algorithms", algorithm, "--sizes", size),
            *("--protocol", "holdout", "--train-fraction", (size + 1.25) / row_count, "--runs", 1),
            *("--workers", workers, "--memory-limit", limit, "--out", out, "--no-stratify"),
            sample_memory=sample_memory,
        )
        cube = open_cube(next(Path(out).glob("*.zarr")))
        if not (cube["status"] == "done").all():
            raise RuntimeError(f"{algorithm} was not fitted on {size:,} rows within {limit}")
        row = {
            "Algorithm": algorithm,
            "Training rows": size,
            "Workers": f"{workers} of {limit}",
            "Seconds": measurement.seconds,
            "Fit seconds": float(cube["fit_seconds"].sum()),
            "Error": cube.bv.decompose()["error"].values.item(),
            "Peak MB": measurement.peak_mb if sample_memory else "",
            "Workers killed": measurement.worker_count - workers if sample_memory else "",
        }
        return StudyResult(row, cube["prediction"].values)


def compare_studies(small_size: int) -> tuple[list[dict], list[dict]]:
    medium_size, large_size = 4 * small_size, 16 * small_size
    measure_study("c45", small_size)  # Compiles.
    in_memory = measure_study("c45", medium_size, 1, "8GB")
    small, medium = (measure_study("c45", size) for size in (small_size, medium_size))
    large = measure_study("c45", large_size, sample_memory=True)
    boosted = measure_study("multiboost", medium_size, sample_memory=True)
    bound = large_size * math.log(large_size) / (small_size * math.log(small_size))
    ratios = {
        f"Out of core against in memory, {medium_size:,} rows": (medium, in_memory),
        f"{large_size:,} against {small_size:,} rows; n log n is {bound:.1f}": (large, small),
    }
    comparisons = [
        {
            "Ratio": title,
            **{name: first.row[name] / second.row[name] for name in ("Seconds", "Fit seconds")},
            "Predictions that differ": (
                "" if first is large else int((first.predictions != second.predictions).sum())
            ),
        }
        for title, (first, second) in ratios.items()
    ]
    results = in_memory, small, medium, large, boosted
    return [result.row for result in results], comparisons


def measure_rounding(table_count: int) -> list[dict]:
    members = [C45Classifier(), C45Classifier(prune=False, min_leaf=1), MultiBoostClassifier()]
    records: dict[tuple[str, str], list[tuple[bool, int, int]]] = {}
    for seed in range(table_count):
        problem = make_random_problem(seed)
        sample = replace(problem.to_sample(), weights=problem.weights)
        train = sample[: problem.n_train]
        routes = fit_in_memory(members, train), fit_out_of_core(members, train, len(train) // 4)
        differences = np.not_equal(*(models.predict(sample.X) for models in routes)).sum(axis=1)
        is_whole = not (np.isnan(train.X.matrix).any() or (train.weights % 1).any())
        for index, name in enumerate(("c45", "c45_unpruned_m1", "multiboost")):
            is_same = have_same_trees(*(models.ensembles[index] for models in routes))
            kind = "whole" if is_whole and name != "multiboost" else "fractional"
            records.setdefault((kind, name), []).append((is_same, differences[index], len(sample)))
    return [
        {
            "Weights": kind,
            "Algorithm": name,
            "Models": len(values),
            "Models that differ": sum(not is_same for is_same, _, _ in values),
            "Predictions": sum(row_count for _, _, row_count in values),
            "Predictions that differ": sum(int(count) for _, count, _ in values),
        }
        for (kind, name), values in sorted(records.items())
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounding", action="store_true", help="compare the trees of small tables")
    arguments = parser.parse_args()
    name, toy = "out_of_core", arguments.toy
    if arguments.rounding:
        rows, title = measure_rounding(2 if toy else 120), "Trees out of core: order of summation"
        publish_tables(name, title, ROUNDING_METHOD, rows, toy=toy, page=f"{name}_rounding")
    else:
        tables = [[measure_study("c45", 4096, 1).row]] if toy else compare_studies(2**20)
        publish_tables(name, "Trees out of core", METHOD, *tables, toy=toy)


if __name__ == "__main__":
    main()
