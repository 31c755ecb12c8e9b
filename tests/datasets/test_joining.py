"""A fixed test set: its rows follow the training rows, under one set of types."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from bvdask.core.errors import UserError
from bvdask.datasets import Source, from_memory, ingest, open_source
from tests.datasets.contents import column, everything, labels, read_static_array

TRAIN = pd.DataFrame(
    {
        "age": [31, 45, 58, 20],
        "city": ["Oslo", "Rome", "Oslo", "Rome"],
        "day": pd.date_range("2024-01-01", periods=4),
        "is_new": [True, False, True, True],
        "y": ["no", "yes", "no", "yes"],
    }
)
TEST = pd.DataFrame(
    {
        "y": ["maybe", None, "yes"],
        "is_new": [False, True, True],
        "day": pd.date_range("2024-03-01", periods=3),
        "city": ["Bern", "Rome", "Rome"],
        "age": [1000.5, 7, np.nan],
    }
)
X, X_TEST = TRAIN.drop(columns="y"), TEST.drop(columns="y")


@pytest.fixture
def store(tmp_path_factory):
    return lambda X, y, **options: from_memory(X, y, tmp_path_factory.mktemp("d"), **options)


@pytest.fixture
def paths(tmp_path):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    TEST.to_csv(tmp_path / "test.csv", index=False)
    return tmp_path / "train.csv", tmp_path / "test.csv"


def test_every_form_equals_the_concatenated_tables(store, paths, tmp_path, server):
    train_path, test_path = paths
    TEST.to_parquet(tmp_path / "test.parquet")
    expected = pd.concat([TRAIN, TEST.dropna(subset="y")], ignore_index=True)
    for dataset in (
        store(X, TRAIN["y"], test_data=(X_TEST, TEST["y"])),
        store(X, list(TRAIN["y"]), test_data=TEST),
        store(TRAIN, "y", test_data=test_path),
        open_source(Source(train_path, test_data=test_path)),
        open_source(Source(train_path, test_data=f"{server}/test.csv")),
        open_source(Source(train_path, test_data=tmp_path / "*.parquet")),
        ingest(str(train_path), tmp_path / "d", test_data=(X_TEST, list(TEST["y"]))),
    ):
        pd.testing.assert_frame_equal(everything(dataset).frame(), expected.drop(columns="y"))
        assert labels(dataset) == expected["y"].tolist()
        assert (dataset.n_train_rows, dataset.n_test_rows, dataset.n_source_rows) == (4, 2, 4)
        assert read_static_array(dataset, "source_row").tolist() == [0, 1, 2, 3, 0, 2]
        assert "classes that only test_data has: maybe" in dataset.notes
    assert store(expected, "y").fingerprint != store(TRAIN, "y", test_data=TEST).fingerprint


def test_arrays_are_matched_by_position_and_lose_no_value(store):
    X, y = np.array([[1, 2], [3, 4]], "int8"), np.array(["a", "b"])
    dataset = store(X, y, test_data=(np.array([[0.5, 300], [0, 0]]), np.array(["long", "a"])))
    sample = dataset.read_sample(0, 4)
    assert sample.X.to_user_format().tolist() == [[1, 2], [3, 4], [0.5, 300], [0, 0]]
    assert sample.decode_target().tolist() == ["a", "b", "long", "a"]
    assert read_static_array(dataset, "source_row").tolist() == [0, 1, 0, 1]
    dataset = store(X, y, test_data=(X[::-1], y))
    assert_array_equal(dataset.read(2, 4).to_user_format(), X[::-1], strict=True)


def test_declared_categories_and_text_survive_a_test_file(store, tmp_path):
    X = pd.DataFrame(
        {"zip": ["007", "01"], "grade": pd.Categorical(["hi", "lo"], ["lo", "hi"], ordered=True)}
    )
    (tmp_path / "test.csv").write_text("grade,zip,label\nlo,007,2\n?,3,1\n")
    dataset = store(X, pd.Categorical([2, 1]), test_data=tmp_path / "test.csv")
    assert column(dataset, "zip") == ["007", "01", "007", "3"]
    assert everything(dataset).frame()["grade"].dtype == X["grade"].dtype
    assert (column(dataset, "grade"), labels(dataset)) == (["hi", "lo", "lo", None], [2, 1, 2, 1])


def test_sparse_and_image_test_data(store, tmp_path):
    (tmp_path / "train.svm").write_text("1 1:0.5\n0 2:1\n")
    (tmp_path / "test.svm").write_text("1 3:2\n")
    dataset = open_source(Source(tmp_path / "train.svm", test_data=tmp_path / "test.svm"))
    assert_array_equal(everything(dataset).matrix, np.diag([0.5, 1, 2]))
    images = np.arange(12, dtype="uint8").reshape(3, 2, 2)
    np.savez(tmp_path / "test.npz", X=images[2:], y=[1])
    dataset = store(images[:2], [0, 1], test_data=tmp_path / "test.npz")
    assert_array_equal(everything(dataset).to_user_format(), images, strict=True)


def test_row_options_apply_to_the_test_rows(store):
    X, X_test = TRAIN.set_index("day"), TEST.fillna({"age": 3}).set_index("day")
    dataset = store(X, "y", sample_weight="age", slices=["day", "city"], test_data=X_test)
    assert dataset.read_weights(0, 6).tolist() == [31, 45, 58, 20, 1000.5, 3]
    assert read_static_array(dataset, "city")[4:].tolist() == ["Bern", "Rome"]
    for name in "day", "source_index":
        assert_array_equal(read_static_array(dataset, name)[4:], X_test.index[[0, 2]])
    for weights, expected in (None, [1, 1]), ([5, 6, 7], [5, 7]):
        test_data = (X_TEST, TEST["y"], weights)
        dataset = store(TRAIN, "y", sample_weight=[2] * 4, test_data=test_data)
        assert dataset.read_weights(0, 6).tolist() == [2, 2, 2, 2, *expected]


def test_the_cache_notices_a_change_of_either_file(paths):
    source = Source(paths[0], test_data=paths[1])
    first = open_source(source)
    assert open_source(source).directory == first.directory
    for path, rows in zip(paths, [(8, 2), (8, 4)], strict=True):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(lines + lines[1:]))
        dataset = open_source(source)
        assert (dataset.n_train_rows, dataset.n_test_rows) == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_data": TEST.drop(columns="city")}, "test_data lacks city"),
        ({"test_data": X_TEST}, "test_data lacks y"),
        ({"test_data": TEST.assign(other=1)}, "training data lacks: other"),
        ({"test_data": TEST.assign(age="old")}, "'age' holds numbers in the .* and text"),
        ({"test_data": TEST.assign(y=1)}, "'y' holds text in the .* and numbers"),
        ({"test_data": TEST.assign(y="yes.")}, r"\(yes\.\) are none of the training data's"),
        ({"test_data": TEST.assign(y=None)}, "no labelled row"),
        ({"test_data": (np.eye(3), TEST["y"])}, "has 4 dense columns and test_data has 3"),
        ({"test_data": (np.ones((3, 2, 2)), TEST["y"])}, r"test_data of \(2, 2\)"),
        ({"test_data": (X_TEST,)}, r"must be \(X_test, y_test\)"),
        ({"test_data": (X_TEST, TEST["y"], [1, 2, 3])}, "Give sample_weight"),
        ({"test_data": TEST, "groups": [1, 2, 3, 4]}, "lacks groups"),
        ({"test_data": TEST, "sample_weight": "age"}, "row 3 of test_data has no value"),
        ({"test_data": "absent.csv"}, "'absent.csv' matches no file"),
    ],
)
def test_a_mismatch_is_refused(store, options, message):
    with pytest.raises(UserError, match=message):
        store(TRAIN, "y", **options)


def test_mismatched_files_and_matrices_are_refused(store, paths, tmp_path):
    TEST.assign(age=["old", "young", "old"]).to_csv(paths[1], index=False)
    with pytest.raises(UserError, match=r"'age' holds numbers .* row 1 of test.csv \(test_data\)"):
        open_source(Source(paths[0], test_data=paths[1]))
    with pytest.raises(UserError, match="2 sparse columns and test_data has 3"):
        store(scipy.sparse.eye(2), [0, 1], test_data=(scipy.sparse.eye(3), [0, 1, 0]))
    with pytest.raises(UserError, match="is generated, so --test-data cannot apply"):
        ingest("waveform:10", tmp_path / "d", test_data=TEST)
