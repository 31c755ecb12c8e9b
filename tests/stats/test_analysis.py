import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import bvdask
from bvdask.stats import analyse
from tests.stats.cubes import make_noisy_cube


def test_the_summary_is_the_decomposition():
    cube = make_noisy_cube({"a": [0.4, 0.3], "b": [0.2, 0.1]}, sizes=[32, 64], name="mine")
    summary = analyse(cube).summary
    assert " ".join(list(summary)[:7]) == "dataset algorithm size error bias variance bias_share"
    assert set(summary["dataset"]) == {"mine"}
    expected = cube.bv.decompose(intervals=True, independent=True).to_dataframe()
    np.testing.assert_allclose(summary[list(expected)], expected)


def test_each_chunk_is_read_once():
    cube, reads = make_noisy_cube({"a": 0.4, "b": 0.2}).chunk(instance=100), []

    def record_read(block):
        reads.append(block.shape)
        return block

    data = cube.prediction.data
    analyse(
        cube.assign(
            prediction=cube.prediction.copy(data=data.map_blocks(record_read, meta=data._meta))
        )
    )
    assert len(reads) == 3


def test_a_grid_is_compared_with_its_best_and_keeps_its_parameters():
    cube = make_noisy_cube(
        {f"a{index}": 0.1 if index == 5 else 0.4 for index in range(20)}, instances=60
    )
    cube = cube.assign_coords(depth=("algorithm", range(20)), bias=("algorithm", [True] * 20))
    analysis = analyse(cube)
    assert analysis.differences["other"].tolist() == ["a5"] * 19
    assert analysis.summary["depth"].tolist() == list(range(20))
    assert analysis.summary["parameter_bias"].all()


@pytest.mark.parametrize("indexers", [{"algorithm": 0}, {"size": 1}, {"run": 0}, {"instance": [3]}])
def test_any_selection_gives_every_column(indexers):
    cube = make_noisy_cube({"a": [0.4, 0.1], "b": [0.2, 0.3]}, sizes=[32, 64])
    full, subset = analyse([cube, cube]), analyse(cube.isel(indexers))
    assert subset.summary["error"].notna().all()
    for name, frame in vars(full).items():
        pd.testing.assert_series_equal(getattr(subset, name).dtypes, frame.dtypes)


@pytest.mark.parametrize(
    ("model", "load", "task"),
    [(GaussianNB(), load_wine, "classification"), (Ridge(), load_diabetes, "regression")],
)
def test_a_stored_cube_however_it_is_opened(tmp_path, model, load, task):
    X, y = load(return_X_y=True)
    cube = bvdask.learning_curves(
        {"m": model}, X, y, runs=3, sizes=[32, 100], task=task, out=tmp_path
    )
    (store,) = tmp_path.glob("*.zarr")
    expected = cube.bv.summary()
    assert expected[["independent_variance", "fit_seconds"]].iloc[0].gt(0).all()
    terms = cube.bv.decompose(intervals=True, independent=True).compute()
    for other in (
        cube.compute(),
        xr.open_zarr(store, consolidated=False),
        xr.open_zarr(store, consolidated=False, chunks=None),
    ):
        pd.testing.assert_frame_equal(other.bv.summary(), expected)
        xr.testing.assert_allclose(other.bv.decompose(intervals=True, independent=True), terms)
    one = cube.sel(algorithm="m", size=32).bv.summary()
    pd.testing.assert_frame_equal(one, expected[:1])

    rows, tested = cube.bv.training_rows(run=1, fold=2, size=32), cube.test_fold.values[:, 1] == 2
    refitted = model.fit(X[rows], y[rows]).predict(X[tested])
    np.testing.assert_allclose(cube.prediction.values[tested, 1, 0, 0], refitted)
