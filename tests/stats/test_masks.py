"""xarray's `where` broadcasts every variable along its mask; results equal those of `sel`."""

import numpy as np
import pytest
import xarray as xr

from bvdask import UserError, from_predictions, sign_tests
from tests.report.cubes import create_cube

CUBE = create_cube({"a": (0.1, 0.3), "b": (0.2, 0.1)}, rows=90)
TERMS = ["error", "bias", "variance"]


@pytest.fixture(params=[CUBE, CUBE.chunk(instance=40)], ids=["eager", "lazy"])
def cube(request):
    return request.param


def test_a_mask_on_sizes(cube):
    masked, selected = cube.where(cube["size"] > 64), cube.sel(size=[128, 256])
    columns = [*TERMS, "error_low", "independent_variance", "fit_seconds"]
    np.testing.assert_allclose(
        masked.bv.summary().query("size > 64")[columns], selected.bv.summary()[columns]
    )
    np.testing.assert_allclose(
        masked.bv.decompose(by="class").bias[..., 2:], selected.bv.decompose(by="class").bias
    )
    assert masked.bv.decompose().error[:, :2].isnull().all()


def test_a_mask_on_instances(cube):
    masked, selected = cube.where(CUBE.label == 1), cube.isel(instance=CUBE.label.values == 1)
    np.testing.assert_allclose(masked.bv.summary()[TERMS], selected.bv.summary()[TERMS])


def test_a_mask_on_instances_within_runs(cube):
    mask = xr.DataArray(np.random.default_rng(0).random((4, 90)) < 0.6, dims=["run", "instance"])
    votes = CUBE.prediction.sel(algorithm="a", size=32).where(mask)
    expected = from_predictions(votes, CUBE.label.values).bv.summary()
    np.testing.assert_allclose(cube.where(mask).bv.summary()[TERMS][:1], expected[TERMS])


@pytest.mark.parametrize("cubes", ["results", ["a.zarr"], {"a": "a.zarr"}, None])
def test_only_cubes_are_analysed(cubes):
    with pytest.raises(UserError, match="open_cube"):
        sign_tests(cubes)
