"""Weights, source rows, the index, times and slices, checked against pandas on the same table."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_array_equal

from bvdask.core.errors import UserError
from bvdask.core.schema import RANGE, TEXT
from bvdask.datasets import Source, arrays, from_memory, open_dataset, open_source
from bvdask.datasets import dataset as dataset_module
from tests.datasets.contents import column, everything, kinds, read_static_array
from tests.datasets.format_1 import DIRECTORY, NAMES

X = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]})
LABELS = ["a", None, "b", "a", "b", "a"]
LABELLED = [0, 2, 3, 4, 5]
WEIGHTS = np.array([0.1, 7, 0, 2.5, 1 / 3, 1e9])
DAYS = pd.date_range("2024-01-30", periods=6)


@pytest.fixture(autouse=True)
def _use_small_batches_and_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "get_batch_size", lambda width: 4)
    monkeypatch.setattr(dataset_module, "MAX_CHUNK_ROWS", 4)


@pytest.fixture
def store(tmp_path_factory):
    def store(X, y=LABELS, **options):
        dataset = from_memory(X, y, tmp_path_factory.mktemp("dataset"), **options)
        assert open_dataset(dataset.directory) == dataset
        return dataset

    return store


def test_weights_from_a_column_an_array_or_a_file(store, read, tmp_path):
    table = X.assign(y=LABELS, w=WEIGHTS)
    np.savez(tmp_path / "d.npz", X=np.eye(6), y=[0, np.nan, 1, 0, 1, 0], w=WEIGHTS)
    for dataset in (
        store(X.assign(w=WEIGHTS), sample_weight="w"),
        store(X, sample_weight=list(WEIGHTS)),
        store(scipy.sparse.eye(6), sample_weight=WEIGHTS),
        read(table.to_csv(index=False), sample_weight="w"),
        open_source(Source(tmp_path / "d.npz", sample_weight="w")),
    ):
        expected = WEIGHTS[LABELLED]
        assert dataset.has_weights
        assert not {"w", "sample_weight"} & {*kinds(dataset)}
        assert_array_equal(dataset.take([4, 0, 4]).weights, expected[[4, 0, 4]], strict=True)
        assert_array_equal(dataset.read_sample(1, 99).weights, expected[1:], strict=True)
        assert_array_equal(read_static_array(dataset, "sample_weight"), expected, strict=True)


def test_arff_instance_weights(read):
    header = "@relation r\n@attribute x numeric\n@attribute c {a}\n@attribute y {a,b}\n@data\n"
    rows = "1,a,a,{5}\n% {9}\n\n2,a,b\n{0 3, 2 b}, {0.25} % note\n4 a ? {7}\n{},{1e1}\n{0 6}\n"
    dataset = read(header + rows, "table.arff")
    assert column(dataset, "x") == [1, 2, 3, 0, 6]
    assert dataset.read_weights(0, 5).tolist() == [5, 1, 0.25, 10, 1]
    assert not read(header + "1,a,a\n2,a,b\n", "table.arff").has_weights
    with pytest.raises(UserError, match=r"row 2 of table.arff has the sample weight -1"):
        read(header + "1,a,a\n2,a,b,{-1}\n", "table.arff")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 1, 1, 1, -0.5, 1]}, "row 5 has the sample weight -0.5"),
        ({"sample_weight": [1, 1, None, 1, 1, 1]}, "row 3 has no value in the sample weights"),
        ({"sample_weight": [1, 1, 1, np.inf, 1, 1]}, "row 4 is infinite"),
        ({"sample_weight": [1, 1, 1, "heavy", 1, 1]}, "row 4 has 'heavy'"),
        ({"sample_weight": [0, 1, 0, 0, 0, 0]}, "every sample weight of the data is 0"),
        ({"sample_weight": [1, 1]}, "sample_weight has fewer rows"),
        ({"sample_weight": DAYS}, "are dates"),
        ({"sample_weight": "w"}, "--sample-weight names 'w'"),
        ({"time_column": DAYS.where(np.arange(6) != 3)}, "row 4 has no value in the time column"),
        ({"time_column": list("abcdef")}, "dates, numbers or ordered categories, but row 1"),
        ({"time_column": pd.Categorical(list("abcdef"))}, "dates, numbers or ordered categories"),
        ({"time_column": "target"}, "both the target and --time-column"),
        ({"slices": ["z"]}, "--slices names 'z'"),
        ({"slices": [WEIGHTS]}, "dict of arrays"),
    ],
)
def test_invalid_row_options_are_refused(store, options, message):
    with pytest.raises(UserError, match=message):
        store(X, **options)


def test_only_what_changes_a_prediction_is_fingerprinted(store):
    plain = store(X, ["a", "b", "a", "b", "a", "b"])
    assert sorted(plain.arrays) == ["int8", "label"]
    assert {name: each.dtype for name, each in plain.get_static_arrays().items()} == {
        "source_row": RANGE
    }
    compact = store(X.iloc[LABELLED].reset_index(drop=True), list("ababa"))
    assert store(X.set_index(DAYS), slices=["x"]).fingerprint == compact.fingerprint
    options = [{key: v} for key in ("sample_weight", "time_column") for v in (WEIGHTS, WEIGHTS + 1)]
    assert len({compact.fingerprint, *(store(X, **each).fingerprint for each in options)}) == 5


def test_unlabelled_rows_do_not_shift_the_flagged_rows(read):
    x = np.arange(200) / 8
    table = pd.DataFrame({"x": x, "y": np.where(x < 12, "low", "high")})
    mislabelled = [20, 57, 80]
    table.loc[mislabelled, "y"], table.loc[[3, 4, 60], "y"] = "high", None
    dataset = read(table.to_csv(index=False))
    sample = dataset.read_sample(0, dataset.n_rows)
    flagged = np.flatnonzero((sample.X.matrix[:, 0] < 12) != (sample.decode_target() == "low"))
    assert read_static_array(dataset, "source_row")[flagged].tolist() == mislabelled
    assert dataset.take(flagged).source_rows.tolist() == mislabelled
    assert (dataset.n_source_rows, sample.source_row_count) == (200, 200)


def test_source_rows_count_dropped_rows_across_files(tmp_path):
    parts = [
        "name,x,y\np,1.5,a\n\nq,2,\nr,3,b\nTotal,6.5,\n",
        "name,x,y\np,4,b\n,,\nname,x,y\nq,5,a\nr,6,\n",
    ]
    for number, text in enumerate(parts):
        (tmp_path / f"part{number}.csv").write_text(text)
    dataset = open_source(Source(tmp_path / "part*.csv"))
    table = pd.concat(pd.read_csv(io.StringIO(text)) for text in parts)
    expected = table.iloc[read_static_array(dataset, "source_row")]
    assert column(dataset, "x") == expected["x"].astype(float).tolist() == [1.5, 3, 4, 5]
    assert dataset.n_source_rows == len(table)


def test_trailing_unlabelled_rows_need_no_array(store):
    dataset = store(X, ["a", "b", "a", "b", None, None])
    assert (dataset.get_static_arrays()["source_row"].dtype, dataset.n_source_rows) == (RANGE, 6)


@pytest.mark.parametrize("name", NAMES)
def test_format_1_has_no_source_rows(name):
    assert open_dataset(DIRECTORY / f"{name}.zarr").get_static_arrays() == {}


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([9, 7, 5, 5, 1, 2**60]), None),
        (pd.RangeIndex(100, 112, 2), None),
        (pd.Index(list("uvwxyz")), None),
        (pd.Index(list("uvwxyz"), dtype="category"), list("uvwxyz")),
        (pd.Index([1, 2, None, 4, 5, 6], dtype="Int64"), [1, 2, np.nan, 4, 5, 6]),
        (DAYS, None),
        (DAYS.tz_localize("Etc/GMT-2"), DAYS - pd.Timedelta(hours=2)),
        (
            pd.MultiIndex.from_product([["p", "q"], [1, 2, 3]]),
            [f"('{letter}', {number})" for letter in "pq" for number in (1, 2, 3)],
        ),
    ],
)
def test_source_index(store, read, index, expected):
    expected = np.asarray(index if expected is None else expected)[LABELLED]
    frame = X.set_index(index)
    for dataset in store(frame), read(frame.assign(y=LABELS).to_parquet(), "table.parquet"):
        assert_array_equal(read_static_array(dataset, "source_index"), expected)
        assert list(kinds(dataset)) == ["x"]


def test_source_index_of_other_frames(store):
    frame = X.set_index(DAYS)
    for each in dd.from_pandas(frame, 2), frame.astype(pd.SparseDtype(float, 0)), frame["x"]:
        dataset = store(each, time_column="index")
        assert_array_equal(read_static_array(dataset, "source_index"), DAYS[LABELLED])
    assert "source_index" not in store(X.set_index(np.arange(6))).get_static_arrays()


TIMES = np.array([3, 1, 10, 1, 1, 2, 3, 1, 1, 0, 10, 1, 3])


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        lambda times: times / 3,
        lambda times: pd.to_datetime(times, unit="D", utc=True),
        lambda times: pd.to_datetime(times + 22, unit="D").strftime("%d/%m/%Y"),
        lambda times: [f"2024-{time + 1:02}" for time in times],
        lambda times: pd.PeriodIndex.from_ordinals(times, freq="Q"),
        lambda times: pd.Categorical.from_codes(times, list("zyxwvutsrqp"), ordered=True),
    ],
)
def test_time_order_and_boundaries(store, convert, is_sorted):
    times, count = np.sort(TIMES) if is_sorted else TIMES, len(TIMES)
    dataset = store(np.zeros((count, 1)), np.arange(count) % 2, time_column=convert(times))
    order = np.argsort(times, kind="stable")
    assert_array_equal(dataset.read_time_order(0, 99), order)
    assert dataset.is_time_ordered == is_sorted == ("time_rank" not in dataset.get_static_arrays())
    if not is_sorted:
        assert_array_equal(read_static_array(dataset, "time_rank"), np.argsort(order))
    for side in "left", "right":
        boundaries = [dataset.find_time_boundary(position, side) for position in range(count)]
        assert_array_equal(boundaries, np.searchsorted(times[order], times[order], side))


def test_disorder_between_chunks_is_found(store):
    dataset = store(np.zeros((6, 1)), [0, 1] * 3, time_column=[1, 2, 3, 5, 4, 6])
    assert dataset.read_time_order(0, 6).tolist() == [0, 1, 2, 4, 3, 5]


def test_a_time_column_stays_a_feature_unless_dropped(store, read):
    frame = X.assign(day=DAYS[::-1])
    kept = store(frame, time_column="day")
    expected = frame.iloc[LABELLED].reset_index(drop=True)
    pd.testing.assert_frame_equal(everything(kept).to_user_format(), expected)
    text = X.assign(y=LABELS, day=DAYS[::-1]).to_csv(index=False)
    assert read(text, time_column="day").target == "y"
    for dataset in (
        store(frame, time_column="day", drop="day"),
        store(frame.set_index("day"), time_column="day"),
        store(frame.set_index([list("uvwxyz"), "day"]), time_column="day"),
        read(text, time_column="day", drop="day"),
    ):
        assert list(kinds(dataset)) == ["x"]
        assert dataset.read_time_order(0, 5).tolist() == [4, 3, 2, 1, 0]


def test_slices_keep_the_values_of_their_columns(store):
    frame = pd.DataFrame(
        {
            "region": ["NA", "EU", "EU", None, "NA", "EU"],
            "age": pd.array([30, 1, 41, 52, 63, None], "Int64"),
            "grade": pd.Categorical([3, 1, 1, 2, 3, 2]),
            "is_new": [True, False] * 3,
            "day": DAYS,
            "size": WEIGHTS,
        }
    )
    dataset = store(frame, slices=list(frame), drop=["age"], groups="grade", sample_weight="size")
    assert list(kinds(dataset)) == ["region", "is_new", "day"]
    expected = frame.fillna({"region": ""}).astype({"age": float, "grade": int}).iloc[LABELLED]
    for name, values in expected.rename(columns={"size": "column_size"}).items():
        assert_array_equal(read_static_array(dataset, name), values.to_numpy(), strict=True)
    assert dataset.get_static_arrays()["region"].dtype == TEXT
    assert "'size' is named 'column_size'" in dataset.describe()
    assert pickle.loads(pickle.dumps(dataset.get_static_arrays()))["grade"].compute(0, 1) == [3]


def test_slices_from_arrays_and_stores(store, tmp_path):
    dataset = store(np.eye(6), slices={"a/b": list("uvwxyz")})
    assert read_static_array(dataset, "a_b").tolist() == list("uwxyz")
    assert everything(dataset).to_user_format().shape == (5, 6)
    table = xr.Dataset({"x": ("row", [0.5, 1.5]), "site": ("row", [8, 9]), "y": ("row", [0, 1])})
    table.to_zarr(tmp_path / "user.zarr", consolidated=False)
    dataset = open_source(Source(tmp_path / "user.zarr", slices="site", drop="site"))
    assert (list(kinds(dataset)), read_static_array(dataset, "site").tolist()) == (["x"], [8, 9])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "bool"])
def test_arrays_of_more_than_two_dimensions(store, tmp_path, dtype):
    images = (np.arange(6 * 24).reshape(6, 2, 4, 3) % 201 / 1.5).astype(dtype)
    y = np.arange(6) % 2
    np.savez(tmp_path / "images.npz", X=images, y=y)
    for dataset in store(images, y), store(list(images), y), open_source(f"{tmp_path}/images.npz"):
        table = pickle.loads(pickle.dumps(dataset.take([5, 0]).X))
        assert_array_equal(table.to_user_format(), images[[5, 0]], strict=True)
        assert table[:0].to_user_format().shape == (0, 2, 4, 3)
        if dtype != "bool":  # A boolean's matrix holds its category's code.
            assert_array_equal(table.matrix, images[[5, 0]].reshape(2, -1))
    assert store(images, y).fingerprint != store(images.reshape(6, 8, 3), y).fingerprint
