import datetime
import decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bvdask.core.errors import UserError
from bvdask.datasets import from_memory, open_dataset, stream
from bvdask.datasets.inference import profiler
from tests.datasets.contents import column, everything, labels


@pytest.fixture
def store(tmp_path_factory):
    def store(X, y=None, **options):
        y = np.arange(np.shape(X)[0]) % 2 if y is None else y
        return open_dataset(from_memory(X, y, tmp_path_factory.mktemp("d"), **options).directory)

    return store


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr("bvdask.datasets.arrays.get_batch_size", lambda width: 3)
    monkeypatch.setattr("bvdask.datasets.dataset.MAX_CHUNK_ROWS", 4)


def create_frame_of_all_dtypes():
    days = pd.to_datetime(["1970-01-02", None, "2024-02-29 12:00", "1969-12-31"], format="ISO8601")
    return pd.DataFrame(
        {
            "float": [0.1, np.nan, 1 / 3, -1e300],
            "cents": [1.25, -3.5, np.nan, 0.07],
            "single": np.float32([0.1, 2, np.nan, 4]),
            "half": np.float16([0.5, 2, 3, 4]),
            "small": np.int8([-128, 127, 0, 1]),
            "large": [2**63 - 1, -(2**63), 2**53 + 1, 0],
            "huge": np.uint64([2**64 - 1, 0, 1, 2]),
            "nullable": pd.array([2**53 + 1, None, -128, 0], "Int64"),
            "byte": pd.array([255, None, 1, 0], "UInt8"),
            "nullable float": pd.array([0.5, None, 1, 0], "Float64"),
            "arrow": pd.array([1, None, 3, 4], "int32[pyarrow]"),
            "flag": [True, False, True, True],
            "maybe": pd.array([True, None, False, True], "boolean"),
            "word": ["NA", "None", None, ""],
            "zip": pd.Series(["007", "7", "007", "?"], dtype=object),
            "size": pd.Categorical(["S", "L", None, "S"], ["S", "M", "L"], ordered=True),
            "coded": pd.Categorical([3, 1, 3, 3], [3, 2, 1]),
            "when": days,
            "zoned": days.tz_localize("Europe/Paris").as_unit("ns"),
            "span": pd.to_timedelta([1, None, 36, 0], "h"),
            "empty": np.nan,
        }
    )


@pytest.mark.usefixtures("tiny_batches")
def test_a_frame_comes_back_with_its_values_names_and_dtypes(store):
    frame = create_frame_of_all_dtypes()
    pd.testing.assert_frame_equal(everything(store(frame)).frame(), frame, check_exact=True)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(np.float32([[0.1, 2], [3, 4]])),
        pd.DataFrame([[1, "a", 2.5], [3, "b", 4.5]], columns=["v", 7, "v"]),
        pd.DataFrame(np.eye(2), columns=pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])),
        pd.DataFrame({"text": [np.nan, *(f"line {index}" for index in range(21))]}, dtype=object),
        pd.DataFrame({"n": [1, 2], "x": [0.5, np.nan], "s": ["a", np.nan]}, dtype=object),
        pd.DataFrame(
            {
                "band": pd.cut([12.5, 3], [0, 2.5, 10, 20]),
                "day": pd.Categorical(pd.to_datetime(["2024-01-02", "2023-05-06"])),
                "code": pd.Categorical(np.int8([3, 1])),
                "month": pd.period_range("2024-01", periods=2, freq="M"),
                "date": pd.array([datetime.date(2024, 1, 2), None], pd.ArrowDtype(pa.date32())),
                "sparse": pd.arrays.SparseArray([np.nan, 1.5]),
                "no value": pd.array([None, None], "Int8"),
            }
        ),
    ],
)
def test_a_frame_is_restored(store, X):
    pd.testing.assert_frame_equal(everything(store(X)).to_user_format(), X, check_exact=True)


@pytest.mark.parametrize(
    "X",
    [
        *(
            np.array([[1, 0], [0, 1]], dtype)
            for dtype in ["f2", "f4", ">f8", "i1", "u2", "?", "U3"]
        ),
        np.float32([[0.1, np.nan], [1e30, np.nan]]),
        np.array([[2**63 - 1, 1], [-(2**53) - 1, 2]]),
        np.array([[1, "a", 0.5], [2, "b", 1.5]], object),
        np.array([[1, 0.5], [2, 1.5]], object),
        np.array(["one document", ""]),
    ],
)
def test_an_array_is_restored(store, X):
    restored = everything(store(X)).to_user_format()
    assert_array_equal(restored, X, strict=True)
    assert list(map(type, restored.flat)) == list(map(type, X.flat))


def test_series_and_sparse_arrays_are_restored(store):
    series = pd.Series(["one document", ""], name="body")
    pd.testing.assert_series_equal(everything(store(series)).to_user_format(), series)
    for container in scipy.sparse.csr_array, scipy.sparse.csr_matrix:
        restored = everything(store(container(np.eye(2, dtype=np.uint8)))).to_user_format()
        assert type(restored) is container
        assert_array_equal(restored.toarray(), np.eye(2, dtype=np.uint8), strict=True)


@pytest.mark.parametrize(
    ("dtype", "task"),
    [
        *((dtype, "classification") for dtype in ("i1", "?", "U3", "f4", "O")),
        *((dtype, "regression") for dtype in ("f2", "f4", "i2")),
    ],
)
def test_the_target_is_restored_and_its_dtype_is_not_fingerprinted(store, dtype, task):
    y = np.array(["a", "bb", "a"] if dtype in ("U3", "O") else [0, 1, 0], dtype)
    dataset = store(np.eye(3), y, task=task)
    assert_array_equal(dataset.read_sample(0, 3).decode_target(), y, strict=True)
    from_series = store(np.eye(3), pd.Series(y.tolist()), task=task)
    assert (dataset.target_is_series, from_series.target_is_series) == (False, True)
    assert dataset.fingerprint == from_series.fingerprint


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["z", None, "a", "z"], ["z", None, "a", "z"]),
        ([2.5, np.nan, 1.0, 2.5], [2.5, None, 1.0, 2.5]),
        ([b"z", None, b"a", b"z"], ["z", None, "a", "z"]),
        ([decimal.Decimal(text) for text in "2121"], list("2121")),
        ([datetime.date(2024, 1, day) for day in (2, 1)] * 2, ["2024-01-02", "2024-01-01"] * 2),
    ],
)
def test_arrow_dictionaries_with_any_values(store, values, expected):
    chunks = [pa.array(part).dictionary_encode("encode") for part in (values[:2], values[2:])]
    table = pa.table({"v": pa.chunked_array(chunks)})
    for X in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        assert column(store(X), "v") == expected
    known = [value for value in expected if value is not None]
    assert labels(store(np.eye(4), table["v"])) == known


def test_the_matrix_has_numbers_codes_and_days(store):
    frame = create_frame_of_all_dtypes()[["cents", "size", "when", "span", "word", "byte"]]
    expected = [
        [1.25, 0, 1, 1 / 24, 1, 255],
        [-3.5, 2, np.nan, np.nan, 2, np.nan],
        [np.nan, np.nan, 19782.5, 1.5, np.nan, 1],
        [0.07, 0, -1, 0, 0, 0],
    ]
    assert_array_equal(everything(store(frame)).matrix, expected)


@pytest.mark.parametrize(
    ("values", "storage"),
    [
        ([1.0, 127.0], "int8"),
        ([-128.0, np.nan], "int16"),
        ([0.01, 327.67], "int16"),
        ([0.5, 2.0**40], "float32"),
        ([0.1, 1 / 3], "float64"),
    ],
)
def test_storage_is_the_narrowest_that_is_exact(store, values, storage):
    dataset = store(np.array(values))
    assert dataset.layout.columns[0].storage == storage
    assert_array_equal(everything(dataset).matrix[:, 0], values)


numbers = st.one_of(
    st.floats(allow_infinity=False),
    st.builds(lambda n, d: n / 10**d, st.integers(-(2**32), 2**32), st.integers(0, 9)),
    st.builds(lambda n, d: n / 10**d, st.integers(-200, 200), st.integers(0, 3)),
)


@given(st.lists(numbers, min_size=2, max_size=8))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_floats_are_exact_and_the_fingerprint_ignores_batches(tmp_path_factory, values):
    X, y = np.array(values), np.arange(len(values)) % 2
    unpartitioned = from_memory(X, y, tmp_path_factory.mktemp("d"))
    partitioned = from_memory(da.from_array(X, 1), y, tmp_path_factory.mktemp("d"), name="other")
    assert_array_equal(everything(partitioned).matrix[:, 0], X)
    assert unpartitioned.fingerprint == partitioned.fingerprint


def test_the_fingerprint_sees_values_labels_and_groups(store):
    X = np.arange(8.0).reshape(4, 2)
    variants = [store(X), store(X + 1), store(X, [1, 0, 0, 1]), store(X, groups=[0, 0, 1, 1])]
    assert len({dataset.fingerprint for dataset in variants}) == 4


FRAME = pd.DataFrame({"a": [1.5, np.nan, 3, 4, 5, 6, 7], "b": list("zzyzyzx")})


@pytest.mark.usefixtures("tiny_batches")
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: pl.from_pandas(frame).cast({"b": pl.Categorical}),
        pa.Table.from_pandas,
        lambda frame: dd.from_pandas(frame, 3),
        lambda frame: dd.from_pandas(frame, 3).astype({"b": "category"}),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_records(index=False),
    ],
)
def test_every_kind_of_table_gives_the_same_matrix(store, convert):
    dataset = store(convert(FRAME), dd.from_pandas(pd.Series(list("pqpqppq")), 2))
    assert_array_equal(everything(dataset).matrix, np.c_[FRAME["a"], [2, 2, 1, 2, 1, 2, 0]])
    assert labels(dataset) == list("pqpqppq")


def test_other_cell_types(store):
    X = pd.DataFrame(
        {
            "price": [decimal.Decimal("0.10"), None, decimal.Decimal("2.25")],
            "day": [datetime.date(1970, 1, day) for day in (1, 2, 3)],
            "band": pd.cut([1, 9, 5], [0, 5, 10]),
            "mixed": [1, "a", None],
        }
    )
    expected = [[0.1, 0, 0, 0], [np.nan, 1, 1, 1], [2.25, 2, 0, np.nan]]
    assert_array_equal(everything(store(X)).matrix, expected)
    wide_integers = pl.Series("v", [1, 2**60 + 1], pl.Int128)
    assert everything(store(wide_integers)).frame()["v"].tolist() == [1, 2**60 + 1]
    masked = np.ma.masked_equal([[1, 9], [9, 2]], 9)
    assert_array_equal(everything(store(masked)).matrix, [[1, np.nan], [np.nan, 2]])


@pytest.mark.usefixtures("tiny_batches")
@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        lambda X: da.from_array(X, (4, 30)).map_blocks(scipy.sparse.csr_matrix),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype("float32", 0)),
    ],
)
def test_sparse_stays_sparse(store, convert, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.dataset._SPARSE_CHUNK", 7)
    X = scipy.sparse.random(11, 30, 0.1, dtype=np.float32, rng=0).toarray()
    X[4:8] = 0
    dataset = store(convert(X), [None, *range(2)] + [0] * 8)
    rows = [9, 0, 4, 9, 2]
    taken = dataset.take(rows).X
    assert taken.sparse.format == "csr"
    assert taken.sparse.dtype == np.float32
    assert_array_equal(taken.matrix, X[1:][rows])
    assert_array_equal(dataset.read(3, 99).sparse.toarray(), X[4:])
    assert dataset.take([]).X.sparse.shape == (0, 30)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["b", "NA", "b", "None"], ("NA", "None", "b")),
        (["10", "2", "02", "2"], ("02", "10", "2")),
        ([True, False, True, True], (False, True)),
        (np.array([1, -1, 1, 1]), (-1, 1)),
        (np.array([[70], [3], [3], [1000]]), (3, 70, 1000)),
        (np.array([0.0, -0.0, 1.0, 1.0]), (0.0, 1.0)),
        (np.array([2.0, 1.0, 2.0, 2.0]), (1.0, 2.0)),
        (pd.Categorical(list("hlhh"), list("lmh")), ("l", "m", "h")),
        (pl.Series(list("hlhh"), dtype=pl.Enum(list("lh"))), ("l", "h")),
    ],
)
def test_labels_keep_their_type(store, y, classes):
    dataset = store(np.zeros((4, 1)), y)
    assert [(type(c), c) for c in dataset.classes] == [(type(c), c) for c in classes]
    assert labels(dataset) == np.ravel(list(y)).tolist()


def test_hundreds_of_classes(store):
    y = np.repeat(np.arange(300) * 7, 4)
    assert labels(store(np.zeros((1200, 1)), y)) == y.tolist()


@pytest.mark.usefixtures("tiny_batches")
def test_rows_without_a_label_are_left_out_and_counted(store):
    X = pd.DataFrame({"x": range(7), "c": list("zzzabaz")})
    dataset = store(X, [np.nan, None, None, "u", "v", "u", None], groups=list("..._-_."))
    assert_array_equal(everything(dataset).matrix, [[3, 0], [4, 1], [5, 0]])
    assert_array_equal(dataset.read_groups(0, 3), [1, 0, 1])
    assert "4 rows left out" in dataset.describe()


def test_regression_targets_are_exact(store):
    dataset = store(np.eye(4), [0.1, np.nan, 1 / 3, 7], task="regression")
    assert dataset.classes is None
    assert_array_equal(dataset.take([1, 0, 2]).y, [1 / 3, 0.1, 7])


def test_columns_are_named_or_numbered_from_zero(store):
    X = pd.DataFrame(
        {"a": [5, 9, 5], "b": ["1", "x", "2.5"], "c": 0, "g": [7, 7, 1], "y": list("pqp")}
    )
    dataset = store(X, "y", nominal=[0], numeric=["b"], drop=["c"], groups="g")
    assert_array_equal(everything(dataset).matrix, [[0, 1], [1, np.nan], [0, 2.5]])
    assert (dataset.target, dataset.n_groups) == ("y", 2)
    assert "row 2 has 'x'" in dataset.describe()


def test_free_text_is_in_the_frame_but_not_the_matrix(store):
    X = pd.DataFrame({"note": [None, "", *(f"é {n}" for n in range(28))], "x": range(30)})
    table = store(X).take(np.arange(30)).X
    pd.testing.assert_frame_equal(table.frame(), X)
    assert table.matrix.shape == (30, 1)


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.eye(3), [0.5, 1, 2], {}, "such as 0.5.*--task regression"),
        (np.zeros((200, 1)), np.arange(200), {}, "200 distinct values in 200 rows"),
        (np.zeros((20_000, 1)), np.arange(20_000), {}, "limit is 10,000 classes"),
        (np.eye(3), [1, 1, 1], {}, "one class"),
        (np.eye(3), [0, 1], {}, "y has fewer rows"),
        (np.eye(3), [0, 1, 0, 1], {}, "y has more rows"),
        (np.eye(3), np.eye(3), {}, "y has 3 columns"),
        (np.eye(3), [None] * 3, {}, "no row with a value"),
        (np.eye(3), ["1", "b", "3"], {"task": "regression"}, "row 2 has 'b'"),
        (np.eye(3), [0, 1, 0], {"groups": [1, None, 2]}, "row 2 has no value"),
        (np.eye(3), [0, 1, 0], {"drop": [3]}, "no column 3"),
        (np.zeros((3, 2, 2)), [0, 1, 0], {"drop": [0]}, r"shape \(2, 2\)"),
        ([np.eye(2), np.eye(3)], [0, 1], {}, "differ in shape"),
        (np.zeros((3, 2), complex), [0, 1, 0], {}, "dtype complex128"),
        (np.zeros((0, 2)), [], {}, "no rows"),
        (np.array([1, np.inf]), [0, 1], {}, "infinite in row 2"),
        (np.zeros((2, stream.MAX_COLUMNS + 1)), [0, 1], {}, "limit is 100,000"),
        (pd.DataFrame({"v": [[1], [2]]}), [0, 1], {}, "'v' holds list"),
        (pd.DataFrame({"v": [*np.arange(99) / 4, "oops"]}), [0, 1] * 50, {}, "row 100 has 'oops'"),
        (FRAME, FRAME["b"], {}, "would see the answer"),
        (FRAME, "B", {}, "Did you mean b"),
    ],
)
def test_invalid_input_is_refused(store, X, y, options, message):
    with pytest.raises(UserError, match=message):
        store(X, y, **options)


def test_too_many_categories(store):
    with pytest.raises(UserError, match="limit is 100,000"):
        store(np.arange(profiler.MAX_CATEGORIES + 1), nominal=[0])
