"""Data larger than memory: the largest study, growth with the rows, and a second worker."""

import tempfile
from pathlib import Path

from benchmarks.harness import create_parser, publish_tables, run_study
from bvdask import open_cube
from bvdask.datasets import Source, open_source

METHOD = """
Each study runs on generated waveform that is already stored, with 2 runs and `--memory-limit 1GB`,
unless its row says otherwise. Memory is the peak of all processes together (proportional set size,
sampled five times a second). A killed worker is seen as a worker process beyond those started.
Sampling takes time from two busy workers and none from one, so those two rows are not sampled.
"""


def measure_study(
    title: str,
    rows: int,
    algorithms: list[str],
    workers: int = 2,
    runs: int = 2,
    sample_memory: bool = True,
) -> dict:
    open_source(Source(f"waveform:{rows}"))
    with tempfile.TemporaryDirectory() as out:
        study = ["--data", f"waveform:{rows}", "--algorithms", *algorithms, "--runs", runs]
        measurement = run_study(
            *study,
            "--workers",
            workers,
            "--memory-limit",
            "1GB",
            "--out",
            out,
            sample_memory=sample_memory,
        )
        done = open_cube(next(Path(out).glob("*.zarr")))["status"] == "done"
        largest_sizes = done["size"].where(done.all("run")).max("size").sel(algorithm=algorithms)
    return {
        "Study": title,
        "Rows": rows,
        "Largest size done": ", ".join(
            f"{name} {size:,.0f}"
            for name, size in zip(algorithms, largest_sizes.values, strict=True)
        ),
        "Seconds": measurement.seconds,
        "ns per prediction": measurement.seconds / (int(done.sum()) * rows) * 1e9,
        "Peak MB": measurement.peak_mb if sample_memory else "",
        "Workers killed": measurement.worker_count - workers if sample_memory else "",
    }


def main() -> None:
    toy = create_parser(__doc__).parse_args().toy
    if toy:
        publish_tables(
            "scale", "Scale", METHOD, [measure_study("toy", 3000, ["naive_bayes"])], toy=True
        )
        return
    large_algorithms, speedup_algorithms = (
        ["naive_bayes", "kdb", "c45"],
        ["naive_bayes", "multiboost"],
    )
    run_study(
        "--data", "waveform:300000", "--algorithms", *large_algorithms, "--runs", 1
    )  # Compiles.
    rows = [
        # C4.5 has a benchmark of its own, `out_of_core`.
        measure_study("larger than memory", 50_000_000, ["naive_bayes", "kdb"]),
        *(measure_study("growth", count, ["naive_bayes"]) for count in (5_000_000, 50_000_000)),
        *(
            measure_study(
                f"{count} of 2 cores, 10 runs",
                300_000,
                speedup_algorithms,
                count,
                runs=10,
                sample_memory=False,
            )
            for count in (1, 2)
        ),
    ]
    planning = run_study(
        "--data", "waveform:1000000000", "--algorithms", *large_algorithms, "--dry-run"
    )
    small, large, one_worker, two_workers = rows[1:]
    ratios = {
        "Time per prediction, 50 against 5 million rows": large["ns per prediction"]
        / small["ns per prediction"],
        "Peak memory, 50 against 5 million rows": large["Peak MB"] / small["Peak MB"],
        "Speed of two workers against one": one_worker["Seconds"] / two_workers["Seconds"],
        "Seconds for `--dry-run` on a billion rows": planning.seconds,
    }
    table = [{"Measure": name, "Value": value} for name, value in ratios.items()]
    publish_tables("scale", "Scale", METHOD, rows, table, toy=False)


if __name__ == "__main__":
    main()
