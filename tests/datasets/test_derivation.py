"""Subsamples of stored datasets, compared with the user's table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from bvdask.datasets import dataset as dataset_module
from bvdask.datasets import from_memory, open_dataset
from bvdask.datasets.derivation import add_default_slices, subsample_dataset


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_CHUNK_ROWS", 64)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.normal(size=300),
            "text": [f"note {index}" for index in range(300)],
            "date": pd.to_datetime(rng.permutation(300), unit="D"),
        }
    )


def test_a_subsample_keeps_source_rows_and_time_order(frame, tmp_path):
    y = np.where(np.arange(300) % 7 == 0, np.nan, frame.x)
    dataset = from_memory(
        frame, y, destination=tmp_path / "a", task="regression", time_column="date"
    )
    subsample = subsample_dataset(dataset, 100, 0, tmp_path / "b")
    assert subsample == open_dataset(tmp_path / "b")
    rows = subsample.read_sample(0, 300)
    assert len(rows) == 100
    assert (np.diff(rows.source_rows) > 0).all()
    assert (rows.y == y[rows.source_rows]).all()
    expected = frame.iloc[rows.source_rows].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows.X.to_user_format(), expected)
    assert expected.date[subsample.read_time_order(0, 100)].is_monotonic_increasing
    assert subsample_dataset(dataset, 100, 0, tmp_path / "b") == subsample
    assert subsample_dataset(dataset, 100, 1, tmp_path / "c").fingerprint != subsample.fingerprint
    assert subsample_dataset(dataset, 300, 0, tmp_path / "d") is dataset


def test_a_subsample_has_whole_groups(frame, tmp_path):
    groups = np.arange(300) % 50
    dataset = from_memory(frame, frame.x.to_numpy() > 0, destination=tmp_path / "a", groups=groups)
    subsample = subsample_dataset(dataset, 100, 0, tmp_path / "b")
    rows = subsample.read_sample(0, 300)
    assert subsample.n_groups == 17
    assert np.bincount(rows.groups).tolist() == [6] * 17
    assert (pd.factorize(rows.groups)[0] == pd.factorize(groups[rows.source_rows])[0]).all()


def test_a_sparse_subsample_keeps_the_test_set(tmp_path):
    X = scipy.sparse.random_array((300, 20), density=0.2, format="csr", rng=0)
    y = np.arange(300) % 3
    test_data = X[250:], y[250:]
    dataset = from_memory(X[:250], y[:250], destination=tmp_path / "a", test_data=test_data)
    subsample = subsample_dataset(dataset, 100, 0, tmp_path / "b")
    rows = subsample.read_sample(0, 300)
    assert (subsample.n_train_rows, subsample.n_test_rows) == (100, 50)
    assert rows.source_rows[100:].tolist() == list(range(50))
    expected = X[np.concatenate([rows.source_rows[:100], np.arange(250, 300)])]
    assert (rows.X.to_user_format() != expected).nnz == 0


def test_default_slices_equal_those_that_the_user_could_name(frame, tmp_path):
    rows = np.arange(300)
    frame = frame.assign(
        size=np.array(["S", "M", None])[rows % 3],
        is_new=rows % 2 == 0,
        floor=pd.Categorical(rows % 4),
        street=[f"street {row % 21}" for row in rows],
    )
    named = from_memory(frame, rows % 2, tmp_path / "a", slices=["size", "is_new", "floor"])
    plain = from_memory(frame, rows % 2, tmp_path / "b")
    sliced = add_default_slices(plain, tmp_path / "c")
    assert sliced.instance_arrays == named.instance_arrays  # They include digests of the values.
    assert sliced.fingerprint == plain.fingerprint
    assert add_default_slices(named, tmp_path / "d") is named
