"""`sample_weight` and `decompose(by=NAME)`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from bvdask import UserError, from_predictions
from bvdask.stats import METHODS
from tests.stats.cubes import make_noisy_cube, make_probability_cube

COUNTS = ["instances", "left_out"]


@pytest.mark.parametrize("name", METHODS)
def test_integer_weights_equal_repeated_rows(name):
    weight = np.arange(60) % 4
    cube = make_probability_cube(sample_weight=weight).assign_attrs(task=METHODS[name].task)
    repeated = cube.drop_vars("sample_weight").isel(instance=np.repeat(np.arange(60), weight))
    for by in (None, "label"):
        terms = cube.bv.decompose(name, by=by)
        expected = repeated.bv.decompose(name, by=by)
        xr.testing.assert_allclose(terms.drop_vars(COUNTS), expected.drop_vars(COUNTS))
    assert cube.bv.decompose(name).instances.min() == 60


def test_independent_pairs_are_weighted():
    cube = make_probability_cube(sample_weight=np.arange(60) % 4)
    disagreement = cube.prediction.values[::3] != cube.cross_prediction.values
    expected = np.average(disagreement.mean(axis=1) / 2, 0, cube.sample_weight.values[::3])
    np.testing.assert_allclose(cube.bv.decompose(independent=True).independent_variance, expected)
    np.testing.assert_allclose(cube.bv.summary().independent_variance, expected.ravel())


def test_equal_weights_of_any_scale_give_the_unweighted_intervals():
    terms, expected = (
        make_probability_cube(sample_weight=weight).bv.decompose(intervals=True, independent=True)
        for weight in ([1e-3] * 60, None)
    )
    xr.testing.assert_allclose(terms, expected)


def test_zero_errors_give_the_wilson_interval_at_the_effective_sample_size():
    y, weight = np.arange(500) % 2, np.repeat([1, 6], [400, 100])  # 1000² / 4000 = 250.
    terms = from_predictions([y] * 5, y, sample_weight=weight).bv.decompose(intervals=True)
    expected = stats.binomtest(0, 250).proportion_ci(method="wilson")
    assert terms.error_high.item() == pytest.approx(expected.high, rel=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        np.array(["west", "east", None], object),
        np.array([2.5, -1, np.nan]),
        np.array(["2021-01-01", "2020-01-01", "NaT"], "datetime64[ns]"),
        pd.Categorical(["west", "east", None]),
    ],
    ids=["text", "float", "date", "category"],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_each_slice_equals_its_selection(values, lazy):
    codes = np.random.default_rng(0).integers(3, size=60)
    cube = make_probability_cube(sample_weight=np.arange(60) % 4)
    region = values[codes]
    if lazy and isinstance(region, np.ndarray):  # Dask has no categorical dtype.
        region = da.from_array(region, 40)
    sliced = (cube.chunk(instance=25) if lazy else cube).assign_coords(region=("instance", region))
    terms = sliced.bv.decompose("brier", by="region", independent=True).compute()
    assert list(terms.region.values[:2]) == [values[1], values[0]]
    assert pd.isna(terms.region.values[2])
    for index, code in enumerate([1, 0, 2]):
        expected = cube.isel(instance=codes == code).bv.decompose("brier", independent=True)
        xr.testing.assert_allclose(terms.isel(region=index, drop=True), expected)


@pytest.mark.parametrize("options", [{}, {"by": "class"}, {"by": "label"}, {"intervals": True}])
def test_other_lazy_coordinates_are_not_computed(options):
    unreadable = da.arange(300, chunks=100).map_blocks(
        lambda _: pytest.fail("computed"), meta=np.empty(0, int)
    )
    cube = make_noisy_cube({"a": 0.4})
    lazy = cube.chunk(instance=100).assign_coords(source_row=("instance", unreadable))
    xr.testing.assert_allclose(
        lazy.isel(instance=slice(50, None)).bv.decompose(**options).compute(),
        cube.isel(instance=slice(50, None)).bv.decompose(**options),
    )


def test_instances_keep_their_coordinates_unless_a_term_has_the_name():
    rows = ("instance", np.arange(300) + 7)
    cube = make_noisy_cube({"a": 0.4}).assign_coords(source_row=rows, error=rows)
    terms = cube.bv.decompose(by="instance")
    assert terms.source_row[0] == 7
    assert terms.error.max() <= 1
    with pytest.raises(UserError, match="also the name of a term"):
        cube.bv.decompose(by="error")


def test_too_many_slices_raise_an_error():
    cube = make_noisy_cube({"a": 0.4}, instances=1001, groups=np.arange(1001))
    with pytest.raises(UserError, match="more than 1,000 distinct values"):
        cube.chunk(instance=600).bv.decompose(by="group")
