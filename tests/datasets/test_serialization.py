"""Stored metadata: format 1 stays readable, and what is written today is strict JSON."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bvdask.core.errors import UserError
from bvdask.datasets import from_memory, generate_waveform, ingest, open_dataset
from tests.datasets.contents import column, everything, labels
from tests.datasets.format_1 import ARRAY, DIRECTORY, FRAME, NAMES, write_dataset


def open_format_1(name):
    return open_dataset(DIRECTORY / f"{name}.zarr")


def test_format_1_dense():
    dataset = open_format_1("dense")
    assert_array_equal(everything(dataset).matrix, [[1.25, 1], [np.nan, 0], [-3.5, np.nan]])
    assert (dataset.classes, dataset.read_groups(0, 3).tolist()) == (("no", "yes"), [0, 0, 1])
    assert dataset.read_sample(0, 3).decode_target().tolist() == ["yes", "no", "no"]


def test_format_1_sparse():
    dataset = open_format_1("sparse")
    expected = [[0.5, 0, 0, 2], [0, -3, 0, 0], [0, 0, 0, 7]]
    assert_array_equal(everything(dataset).to_user_format().toarray(), expected)
    assert labels(dataset) == [1, -1, 1]


def test_format_1_dates_and_regression():
    dataset = open_format_1("dates")
    assert column(dataset, "day") == [pd.Timestamp("1970-01-02"), None, pd.Timestamp("2024-02-29")]
    assert_array_equal(dataset.read_sample(0, 3).decode_target(), [0.5, 1.25, -3], strict=True)


def test_format_1_in_memory_and_generated():
    pd.testing.assert_frame_equal(everything(open_format_1("text")).to_user_format(), FRAME)
    assert_array_equal(everything(open_format_1("array")).to_user_format(), ARRAY, strict=True)
    assert_array_equal(everything(open_format_1("waveform")).matrix, generate_waveform(3).X.matrix)


@pytest.mark.parametrize("name", NAMES)
def test_a_source_keeps_its_format_1_fingerprint(name, tmp_path):
    written = write_dataset(name, tmp_path / "new")
    assert written.fingerprint == open_format_1(name).fingerprint
    assert open_dataset(tmp_path / "new") == written
    shutil.copytree(DIRECTORY / f"{name}.zarr", tmp_path / "old")
    assert write_dataset(name, tmp_path / "old") == open_dataset(tmp_path / "old")


def test_non_finite_values_are_strict_json(tmp_path):
    X = pd.DataFrame({np.inf: pd.Categorical([np.inf, -np.inf]), np.nan: ["inf", "nan"]})
    from_memory(X, pd.Categorical([np.inf, 0.0]), tmp_path / "new")
    ingest(str(DIRECTORY / "text.zarr"), tmp_path / "copied")
    for path in tmp_path.rglob("zarr.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)
    dataset = open_dataset(tmp_path / "new")
    pd.testing.assert_frame_equal(everything(dataset).frame(), X)
    assert labels(dataset) == [np.inf, 0]
    assert open_dataset(tmp_path / "copied").layout == open_format_1("text").layout


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, r"version 99.*Upgrade"), ({"layout": {}}, "is damaged")],
)
def test_newer_or_damaged_metadata_is_refused(tmp_path, change, message):
    write_dataset("array", tmp_path / "d")
    document = json.loads((tmp_path / "d/zarr.json").read_text())
    document["attributes"] |= change
    (tmp_path / "d/zarr.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "d")
