"""The wall time of `bvdask diagnose` with a scikit-learn forest, and how it keeps a time limit."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.harness import create_parser, publish_tables, run_python

METHOD = """
Wall time of the whole command with a default `RandomForestClassifier`, from a Parquet file that has
not been read before to the written report. The table has 20 numeric features, of which five decide
the label, and 10% of its labels are flipped, so the best possible accuracy is 0.9.
"""
FOREST = "sklearn.ensemble.RandomForestClassifier()"
TOY_FOREST = "sklearn.ensemble.RandomForestClassifier(n_estimators=3)"
CASES = {5_000: (20, None), 50_000: (60, None), 10_000_000: (330, 300)}
"""The target in seconds and the `time_limit`, by the table's number of rows."""
BATCH_ROWS = 500_000
SCHEMA = pa.schema([*((f"x{index}", pa.float32()) for index in range(20)), ("y", pa.int8())])


def generate_rows(random: np.random.Generator, row_count: int) -> tuple[NDArray, NDArray]:
    x = random.standard_normal((20, row_count), np.float32)
    is_positive = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + x[4] / 2 > 0
    return x.T, (is_positive ^ (random.random(row_count) < 0.1)).astype(np.int8)


def write_table(path: Path, row_count: int) -> None:
    random = np.random.default_rng(0)
    with pq.ParquetWriter(path, SCHEMA, use_dictionary=False) as writer:
        for start in range(0, row_count, BATCH_ROWS):
            X, y = generate_rows(random, min(BATCH_ROWS, row_count - start))
            writer.write_table(pa.table([*X.T, y], schema=SCHEMA))


def measure_diagnosis(row_count: int, spec: str, target: float, time_limit: float | None) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        write_table(path := Path(directory, "table.parquet"), row_count)
        measurement = run_python(
            *("-m", "bvdask", "diagnose", path, "--algorithms", spec, "--json"),
            *("--out", Path(directory, "out")),
            *(["--time-limit", time_limit] if time_limit else []),
            env={"BVDASK_CACHE": str(Path(directory, "cache"))},
        )
    result = json.loads(measurement.output)
    return {
        "Rows": row_count,
        "`time_limit`": time_limit or "",
        "Seconds": measurement.seconds,
        "Target seconds": target,
        "Largest size done": result["size"],
        "Accuracy": result["score"],
        "Verdict": result["verdict"],
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    if arguments.toy:
        rows = [measure_diagnosis(200, TOY_FOREST, 66, 60)]
    else:
        rows = [measure_diagnosis(count, FOREST, *CASES[count]) for count in arguments.rows]
    publish_tables("diagnose_speed", "Speed of diagnose", METHOD, rows, toy=arguments.toy)


if __name__ == "__main__":
    main()
