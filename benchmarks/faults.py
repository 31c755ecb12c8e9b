"""Kill the client or a worker at seeded random moments; the study must end in the same cube."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import xarray as xr

from benchmarks.harness import create_parser, find_workers, publish_tables, run_study
from bvdask import UserError, open_cube

METHOD = """
Each trial starts a study with `{study}`, and sends SIGKILL to its client or to one worker at a
seeded random moment between the cube's creation and the last cell. After a client's death the same
command is run again. A trial passes if the cube equals an undisturbed one in all but `fit_seconds`,
no cell that was done is fitted again, and no process is left. Otherwise the script fails.
"""
SPREAD_METHOD = """
Here C4.5 is fitted out of core and naive Bayes by partitions, each as many tasks. The signal is
sent while spill files exist, once the workers have used a seeded random CPU time. A trial also
fails if a spill file is left, after the kill or at the end.
"""
SPREAD_STUDY = (
    "--data waveform:800000 --algorithms naive_bayes c45 --sizes 524288 --runs 1 --workers 2 "
    "--memory-limit 560MB"
)
_MAX_SPREAD_CPU_SECONDS = 5


def open_study_cube(out: str) -> xr.Dataset:
    return open_cube(Path(out, "waveform.zarr"))


def get_done_fraction(out: str) -> float:
    """Return the fraction of cells that are done, or -1 until the cube exists."""
    with suppress(UserError):
        return float((open_study_cube(out)["status"] == "done").mean())
    return -1.0


def list_spill_directories() -> list[Path]:
    """Those of `SpreadingExecutor`, each with a subdirectory for each running job."""
    return list(Path(os.environ["DASK_TEMPORARY_DIRECTORY"]).glob("bvdask-scratch-*"))


def is_spreading(workers: list[psutil.Process], cpu_seconds: float) -> bool:
    """CPU time, unlike wall time, reaches the same stages on a busy machine."""
    has_jobs = any(any(root.glob("contents/*")) for root in list_spill_directories())
    return has_jobs and sum(sum(worker.cpu_times()[:2]) for worker in workers) > cpu_seconds


def inject_fault(study: list[str], out: str, target: str, rng: random.Random, spread: bool) -> str:
    """Start the study, kill `target` and wait for the end; return the stage of the kill."""
    command = [sys.executable, "-m", "bvdask.study", "learning_curves", *study, "--out", out]
    command.append("--no-references")
    client = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    kill_fraction, workers = max(rng.uniform(-0.15, 0.8), 0), []

    def is_due() -> bool:
        if spread:
            return is_spreading(workers, kill_fraction * _MAX_SPREAD_CPU_SECONDS)
        return get_done_fraction(out) >= kill_fraction

    while not is_due() or (target == "worker" and not workers):
        if client.poll() is not None:
            raise RuntimeError(f"the study ended by itself, with status {client.returncode}")
        time.sleep(0.05)
        workers = find_workers(client)
    time.sleep(rng.uniform(0, 0.2))
    descendants, done_fraction = client.children(recursive=True), get_done_fraction(out)
    with suppress(psutil.NoSuchProcess):
        (client if target == "client" else workers[int(rng.random() * len(workers))]).kill()
    if client.wait() and target == "worker":
        raise RuntimeError(f"the study did not survive its worker: status {client.returncode}")
    _, survivors = psutil.wait_procs(descendants, timeout=10)
    if survivors := [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE]:
        raise RuntimeError(f"processes were left behind: {survivors}")
    if directories := list_spill_directories():
        raise RuntimeError(f"spill files were left behind: {directories}")
    if spread:
        return "during a spread fit"
    return (
        "before any cell"
        if not done_fraction
        else "after every cell"
        if done_fraction == 1
        else "midway"
    )


def run_trials(study: str, trials: int, spread: bool) -> list[dict]:
    passed: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as reference_directory:
        run_study(*study.split(), "--out", reference_directory)
        expected = open_study_cube(reference_directory).drop_vars("fit_seconds").load()
    for trial in range(trials):
        target = ("client", "worker")[trial % 2]
        with tempfile.TemporaryDirectory() as out:
            stage = inject_fault(study.split(), out, target, random.Random(trial), spread)
            interrupted = open_study_cube(out)
            finished_fit_seconds = interrupted["fit_seconds"].where(interrupted["status"] == "done")
            if target == "client":
                run_study(*study.split(), "--out", out)
            if directories := list_spill_directories():
                raise RuntimeError(f"spill files outlived the study: {directories}")
            cube = open_study_cube(out)
            xr.testing.assert_equal(cube.drop_vars("fit_seconds"), expected)
            xr.testing.assert_equal(
                cube["fit_seconds"].where(finished_fit_seconds.notnull()), finished_fit_seconds
            )
        passed[target, stage] += 1
    return [
        {"Killed": target, "When": stage, "Trials passed": count}
        for (target, stage), count in sorted(passed.items())
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--spread", action="store_true", help="kill in the middle of spread fits")
    arguments = parser.parse_args()
    toy, spread = arguments.toy, arguments.spread
    trials, rows = (2, 6000) if toy else (8 if spread else 20, 25000)
    study = f"--data waveform:{rows} --algorithms naive_bayes c45 multiboost --runs 6 --workers 2"
    study = SPREAD_STUDY if spread else study
    with tempfile.TemporaryDirectory() as spill_directory:
        os.environ["DASK_TEMPORARY_DIRECTORY"] = spill_directory
        table = run_trials(study, trials, spread)
    method = METHOD.format(study=study) + SPREAD_METHOD * spread
    page = "faults_spread" if spread else "faults"
    publish_tables("faults", "Faults", method, table, toy=toy, page=page)


if __name__ == "__main__":
    main()
