"""A user's own Zarr store or xarray object as a source."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from bvdask.core.errors import UserError
from bvdask.datasets import Source, from_memory, open_source
from tests.datasets.contents import column, everything, labels

X = np.float32(np.arange(20).reshape(10, 2) / 8)
Y = np.arange(10) % 2
DAYS = pd.date_range("2024-01-01", periods=10)
STUDY = xr.Dataset(
    {
        "band": (("channel", "sample"), X.T),
        "day": ("sample", DAYS),
        "depth": ("sample", [np.nan, *np.arange(9) / 2]),
        "kind": ("sample", np.array(list("pq") * 5, object)),
    },
    coords={"channel": [440, 550], "sample": np.arange(10), "site": ("sample", Y[::-1] + 5)},
)


def assert_study(dataset):
    assert list(everything(dataset).frame()) == ["440", "550", "day", "depth"]
    assert_array_equal(everything(dataset).matrix[:, :2], X)
    assert column(dataset, "day") == list(DAYS)
    assert column(dataset, "depth") == [None, *np.arange(9) / 2]
    assert (labels(dataset), dataset.read_groups(0, 10).tolist()) == (list("pq") * 5, [1, 0] * 5)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_xarray_store_is_decoded(tmp_path, zarr_format):
    encoding = {"depth": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9}}
    study = STUDY.assign(image=(("sample", "i", "j"), np.zeros((10, 2, 2))))
    path = tmp_path / "s.zarr"
    study.to_zarr(path, zarr_format=zarr_format, consolidated=False, encoding=encoding)
    with pytest.raises(UserError, match=r"image.*--drop"):
        open_source(Source(path, target="kind"))
    with pytest.raises(UserError, match="with --target"):
        open_source(Source(path, drop="image"))
    assert_study(open_source(Source(path, target="kind", groups="site", drop="image")))


def test_xarray_objects_in_memory(tmp_path):
    assert_study(from_memory(STUDY, "kind", tmp_path / "a", groups="site"))
    dataset = from_memory(STUDY["band"].T, STUDY["site"], tmp_path / "b")
    assert_array_equal(everything(dataset).to_user_format(), X, strict=True)
    assert labels(dataset) == [6, 5] * 5
    with pytest.raises(UserError, match="exactly one dimension"):
        from_memory(STUDY[["band"]].assign(other=STUDY["band"]), Y, tmp_path / "c")


def test_a_plain_store_is_read_in_batches_and_never_served_stale(tmp_path, monkeypatch):
    zarr.save_group(tmp_path / "s.zarr", X=X, y=Y)
    lengths, get_item = [], zarr.Array.__getitem__

    def record_length(array, key):
        lengths.append(len(values := get_item(array, key)))
        return values

    monkeypatch.setattr(zarr.Array, "__getitem__", record_length)
    monkeypatch.setattr("bvdask.datasets.arrays.get_batch_size", lambda width: 4)
    group = zarr.open_group(tmp_path / "s.zarr")
    for dataset in (
        open_source(Source(tmp_path / "s.zarr")),
        from_memory(group["X"], group["y"], tmp_path / "d"),
    ):
        assert_array_equal(everything(dataset).to_user_format(), X, strict=True)
        assert labels(dataset) == Y.tolist()
    assert max(lengths) == 4
    group["X"][0, 0] = 9
    assert everything(open_source(Source(tmp_path / "s.zarr"))).matrix[0, 0] == 9


def test_the_last_column_of_a_single_array_is_the_target(tmp_path):
    zarr.save_array(tmp_path / "s.zarr", np.c_[X, Y], zarr_format=2)
    dataset = open_source(Source(tmp_path / "s.zarr"))
    assert_array_equal(everything(dataset).matrix, X)
    assert labels(dataset) == Y.tolist()


def test_stores_that_are_not_tables_are_refused(tmp_path, server):
    zarr.save_group(tmp_path / "s.zarr", X=X, y=Y[:5])
    zarr.open_group(tmp_path / "empty.zarr")
    zarr.save_group(tmp_path / "damaged.zarr", X=X, y=Y)
    (tmp_path / "damaged.zarr/y/c/0").write_bytes(b"truncated")
    for location, message in (
        (tmp_path / "damaged.zarr", "cannot read .*damaged.zarr"),
        (tmp_path / "s.zarr", r"equal length.*X \(10, 2\), y \(5,\)"),
        (tmp_path / "empty.zarr", "variables are: none"),
        (f"{server}/s.zarr", "download the store"),
    ):
        with pytest.raises(UserError, match=message):
            open_source(Source(location))
