"""The statistics and queries of a stored cube."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from benchmarks.harness import build_speed_row, measure_call
from bvdask import from_predictions, open_cube, sign_tests
from bvdask.core import schema
from bvdask.cube.manifest import Manifest
from bvdask.cube.status_store import CellIndex
from bvdask.cube.writer import CubeWriter
from bvdask.sampling import Protocol
from bvdask.stats import METHODS, analyse
from bvdask.storage import Directory

METHOD = """
**Statistics** are timed from opening the stored cube to the computed result, on Dask's threads. The
predictions are random, with a fifth of them wrong, which compresses worse than a real study's; the
probabilities are random too. The peer is the formula in NumPy, on predictions that are in memory
already.
"""


def write_cube(
    path: Path, rows: int, runs: int, sizes: int, classes: int | None, outputs: Sequence[str] = ()
) -> None:
    rng = np.random.default_rng(0)
    y = rng.integers(classes or 100, size=rows)
    manifest = Manifest(
        dataset_name=path.stem,
        fingerprint="",
        row_count=rows,
        probe_count=0,
        group_count=0,
        target="y",
        classes=list(range(classes)) if classes else None,
        seed=0,
        protocol=Protocol(folds=2),
        run_count=runs,
        sizes=[32 * 2**power for power in range(sizes)],
        algorithms={"model": {"parameters": {}}},
        versions={},
        command="",
        source_digest="",
        paper=None,
        outputs=list(outputs),
    )
    directory = Directory.from_location(path)
    writer = CubeWriter(directory, manifest, None)
    writer.write({"label": lambda start, stop: y[start:stop]})
    for run in range(runs):
        responses = {"prediction": np.where(rng.random(rows) < 0.2, rng.permutation(y), y)}
        if outputs:
            scores = rng.random((classes, rows), np.float32)
            responses["probability"] = scores / scores.sum(axis=0)
        for size in range(sizes):
            for name, values in responses.items():
                array = writer.arrays[name]
                for offsets in np.ndindex(array.chunk_counts[3:]):
                    index = (run, 0, size, *offsets)
                    chunk = values[..., array.get_chunk_region(index)[-1]]
                    array.write_chunk(index, chunk.astype(array.dtype))
            writer.statuses.record(CellIndex(run, 0, size), schema.DONE, outputs=outputs)
    writer.statuses.save()


def make_decomposer(*method: str, **options: Any) -> Callable[[xr.Dataset], Any]:
    return lambda cube: cube.bv.decompose(*method, **options).compute()


def compare_with_numpy(path: Path, terms: xr.Dataset) -> tuple[str, float, float]:
    """Return the peer's name, its seconds, and its largest difference from `terms`."""
    cube = open_cube(path)
    y, n = cube["label"].values, cube.sizes["run"]
    cells = cube["prediction"].isel(algorithm=0).transpose("size", "run", "instance").values

    def decompose(votes: np.ndarray) -> tuple[float, float]:
        squared_votes = sum((votes == code).sum(axis=0) ** 2 for code in np.unique(y)).mean()
        return (votes != y).mean(), (n**2 - squared_votes) / (2 * n * (n - 1))

    peer = measure_call(lambda: list(map(decompose, cells)))
    ours = np.column_stack([terms["error"][0], terms["variance"][0]])
    return "NumPy", peer.seconds, np.abs(ours - peer.result).max()


DEFAULT = {"kohavi_wolpert": ("`bv.decompose`", make_decomposer())}
ALL_STATISTICS = {
    name: ("`bv.decompose`", make_decomposer(name))
    for name, method in METHODS.items()
    if method.task == schema.CLASSIFICATION and method.response == schema.PREDICTION
} | {
    "terms by class": ("`bv.decompose`", make_decomposer(by="class")),
    "terms with intervals": ("`bv.decompose`", make_decomposer(intervals=True)),
    "one size's terms by instance": (
        "`bv.decompose`",
        lambda cube: make_decomposer(by="instance")(cube.isel(size=-1)),
    ),
    "advice": ("`bv.advice`", lambda cube: cube.bv.advice()),
    "the paper's tests": ("`sign_tests`", lambda cube: sign_tests([cube])),
    "all of a study's tables": ("`stats.analyse`", analyse),
    "one cell's predictions": (
        "`isel`",
        lambda cube: cube["prediction"].isel(run=0, size=0).values,
    ),
    "one fit's rows": ("`bv.training_rows`", lambda cube: cube.bv.training_rows(0, 0, 32)),
}


def measure_statistics(statistics: dict, rows: int, runs: int, sizes: int, classes: int | None):
    kind = f"{classes} classes" if classes else "regression"
    input_description = f"{rows * runs * sizes / 1e6:.3g} million predictions, {runs} runs, {kind}"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cube.zarr")
        write_cube(path, rows, runs, sizes, classes)
        for name, (interface, statistic) in statistics.items():
            ours = measure_call(lambda statistic=statistic: statistic(open_cube(path)))
            has_peer = name == "kohavi_wolpert" and statistics is ALL_STATISTICS
            peer = compare_with_numpy(path, ours.result) if has_peer else ()
            yield build_speed_row(name, interface, input_description, ours, *peer)


def measure_probability_terms(rows: int, methods: Sequence[str]) -> Iterator[dict]:
    runs, sizes, classes = 10, 4, 3
    count = rows * runs * sizes * classes
    input_description = f"{count / 1e6:.3g} million probabilities, {runs} runs, {classes} classes"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cube.zarr")
        write_cube(path, rows, runs, sizes, classes, [schema.PROBABILITY])
        for method in methods:
            ours = measure_call(lambda method=method: make_decomposer(method)(open_cube(path)))
            assert ours.result["error"].notnull().all()
            yield build_speed_row(method, "`bv.decompose`", input_description, ours)


def iter_rows(toy: bool) -> Iterator[dict]:
    large = 2**8 if toy else 2**21
    for _ in measure_statistics(ALL_STATISTICS, 128, 3, 2, 3):
        pass  # Compiles.
    for statistics, *shape in [
        (ALL_STATISTICS, 2**10, 10, 5, 3),
        (ALL_STATISTICS, large, 10, 16, 3),
        (DEFAULT, large // 10, 10, 16, 3),
        (DEFAULT, large, 10, 8, 500),
        (DEFAULT, large, 2, 16, 3),
        (DEFAULT, large // 8, 200, 2, 3),
        ({"squared": ("`bv.decompose`", make_decomposer())}, large, 10, 2, None),
    ]:
        yield from measure_statistics(statistics, *shape)
    yield from measure_probability_terms(large // 4, ["brier", "log_loss"])
    yield from measure_probability_terms(large, ["brier"])
    predicted = np.random.default_rng(0).integers(3, size=(11, large // 2))
    ours = measure_call(lambda: make_decomposer()(from_predictions(predicted[1:], predicted[0])))
    input_description = f"{predicted[1:].size / 1e6:.3g} million predictions in memory"
    yield build_speed_row("kohavi_wolpert", "`from_predictions`", input_description, ours)
