"""XGBoost and LightGBM out of core: the largest fit in 1 GB, and error against a fit in memory."""

import tempfile
from pathlib import Path

from benchmarks.harness import create_parser, publish_tables, read_final_error, run_study
from bvdask import open_cube
from bvdask.datasets import Source, open_source

METHOD = """
Each row is one fit of {round_count} boosting rounds on stored waveform (21 columns, 3 classes),
in a study of its own with one worker, tested on {test_rows:,} other rows. Peak MB is that of the
client and the worker together (proportional set size, sampled five times a second). A killed worker
is seen as a second worker process. The difference is from the same library's fit in memory.
"""
ROUND_COUNT = 16
SHARD_COUNT = 8
TOY_SIZE = 4096


def measure_fit(title: str, spec: str, size: int, test_rows: int, memory_limit: str) -> dict:
    row_count = size + test_rows
    cluster = ["--workers", 1, "--memory-limit", memory_limit]
    open_source(Source(f"waveform:{row_count}"))
    with tempfile.TemporaryDirectory() as out:
        measurement = run_study(
            *("--data", f"waveform:{row_count}", "--algorithms", spec, "--sizes", size),
            *("--protocol", "holdout", "--no-stratify", "--runs", 1),
            *("--train-fraction", (size + 0.25) / row_count),
            *(cluster if size > TOY_SIZE else ["--executor", "serial"]),
            *("--out", out),
            sample_memory=True,
        )
        status = open_cube(next(Path(out).glob("*.zarr")))["status"].item()
        if status != "done":
            raise RuntimeError(f"The status of {spec} at {size:,} rows is {status!r}.")
        error = read_final_error(Path(out, "summary.csv"))
    return {
        "Fit": title,
        "Rows": size,
        "Worker limit": memory_limit,
        "Error, %": f"{100 * error:.2f}",
        "Difference, points": "",
        "Seconds": measurement.seconds,
        "Peak MB": measurement.peak_mb,
        "Workers killed": max(measurement.worker_count - 1, 0),
    }


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    size, large_size, test_rows = (TOY_SIZE, 0, TOY_SIZE) if toy else (2**19, 2**24, 2**18)
    block_rows = size // SHARD_COUNT
    xgboost = f"xgboost.XGBClassifier(n_estimators={ROUND_COUNT})"
    lightgbm = f"lightgbm.LGBMClassifier(n_estimators={ROUND_COUNT})"
    libraries = {"XGBoost": xgboost} | ({} if toy else {"LightGBM": lightgbm})
    rows = []
    for library, spec in libraries.items():
        baseline = measure_fit(f"{library} in memory", spec, size, test_rows, "2GB")
        rows.append(baseline)
        variants = {library: ""}
        if spec == xgboost and not toy:
            variants[f"{library}, {SHARD_COUNT} shards"] = f", shard_rows={block_rows}"
        for title, options in variants.items():
            wrapped = f"external_memory({spec}, block_rows={block_rows}{options})"
            row = measure_fit(title, wrapped, size, test_rows, "1GB")
            difference = float(row["Error, %"]) - float(baseline["Error, %"])
            rows.append(row | {"Difference, points": f"{difference:+.2f}"})
    if not toy:
        spec = f"external_memory({xgboost}, shard_rows={large_size // SHARD_COUNT})"
        title = f"XGBoost, {SHARD_COUNT} shards"
        rows.append(measure_fit(title, spec, large_size, test_rows, "1GB"))
    method = METHOD.format(round_count=ROUND_COUNT, test_rows=test_rows)
    publish_tables("external_memory", "External memory", method, rows, toy=toy)


if __name__ == "__main__":
    main()
