import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from bvdask.core.errors import UserError
from bvdask.datasets import Source, open_source
from tests.datasets.contents import column, everything, kinds, labels
from tests.datasets.test_memory import create_frame_of_all_dtypes

X = np.array([[0, 1.5, 0], [0.1, 0, 0], [0, 0, -2], [3, 0, 0]])
Y = [1, -1, -1, 1]


def test_parquet_keeps_dtypes_and_drops_the_index(tmp_path):
    frame = create_frame_of_all_dtypes().drop(columns=["coded", "zip"])
    frame.assign(y=Y).set_axis([9, 3, 5, 4]).to_parquet(tmp_path / "t.parquet")
    dataset = open_source(Source(tmp_path / "t.parquet"))
    pd.testing.assert_frame_equal(everything(dataset).frame(), frame, check_exact=True)
    assert labels(dataset) == Y


def test_a_partitioned_directory_keeps_its_partition_column(tmp_path):
    frame = pl.DataFrame(
        {"part": list("aabb"), "n": [1, None, 3, 4], "ok": [True, None] * 2, "y": Y}
    )
    frame.to_pandas().to_parquet(tmp_path / "lake", partition_cols=["part"])
    (tmp_path / "lake/_SUCCESS").touch()
    frame.write_parquet(tmp_path / "one.pq")
    for name in "lake", "one.pq":
        dataset = open_source(Source(tmp_path / name))
        assert column(dataset, "part") == list("aabb")
        assert column(dataset, "n") == [1, None, 3, 4]
        assert column(dataset, "ok") == [True, None] * 2


def test_a_glob_matches_columns_by_name_and_merges_categories(tmp_path):
    (tmp_path / "sales").mkdir()
    (tmp_path / "sales/1.csv").write_text("v,c,y\n1,b,p\n2,b,q\n")
    (tmp_path / "sales/2.csv").write_text("c,v,y\na,2.5,r\n")
    dataset = open_source(f"{tmp_path}/sales/*.csv")
    assert_array_equal(everything(dataset).matrix, [[1, 1], [2, 1], [2.5, 0]])
    assert (dataset.name, labels(dataset)) == ("sales", list("pqr"))
    (tmp_path / "sales/3.csv").write_text("v,other,y\n1,b,p\n")
    with pytest.raises(UserError, match=r"3.csv and 1.csv do not have the same columns"):
        open_source(f"{tmp_path}/sales/*.csv")


ARFF = """% a comment
@RELATION r
@ATTRIBUTE\t'the size'\tINTEGER [0, 9]
@attribute colour {red, 'dark blue', None, unused}
@attribute day date "yyyy-MM-dd"
@attribute class {yes, no}
@data
2.5, 'dark blue', "1970-01-03", no
?, None, ?, yes
% sparse rows leave out zeros and first values
{2 1970-01-01, 3 no}
7, ?, 1970-01-02, ?
"""


def test_arff_keeps_declared_values_in_order(read):
    dataset = read(ARFF, "t.arff")
    assert_array_equal(everything(dataset).matrix, [[2.5, 1, 2], [np.nan, 2, np.nan], [0, 0, 0]])
    assert dataset.layout.columns[1].categories == ("red", "dark blue", "None", "unused")
    assert (dataset.classes, labels(dataset)) == (("yes", "no"), ["no", "yes", "no"])
    with pytest.raises(UserError, match=r"50% green.* line 13"):
        read(ARFF + "1, '50% green', ?, no\n", "t.arff")


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About"])
    sheet = book.create_sheet("data")
    day = pd.Timestamp("1970-01-03 12:00").to_pydatetime()
    for row in [[], [None, "A title"], [None, "v", "when", "c", "y"]]:
        sheet.append(row)
    for row in [[None, 0.1, day, "NA", 1], [], [None, None, None, 7, 2], [None, 1e20, day, "x", 1]]:
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    dataset = open_source(Source(path))
    assert_array_equal(
        everything(dataset).matrix, [[0.1, 2.5, 1], [np.nan, np.nan, 0], [1e20, 2.5, 2]]
    )
    assert labels(dataset) == [1, 2, 1]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match=r"data Copy. Name one with --sheet"):
        open_source(Source(path))
    assert open_source(Source(path, sheet="data")).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm(tmp_path, zero_based):
    dump_svmlight_file(X, Y, str(tmp_path / "t.svm"), zero_based=zero_based, query_id=[5, 5, 8, 8])
    dataset = open_source(Source(tmp_path / "t.svm", groups="qid"))
    assert_array_equal(everything(dataset).sparse.toarray(), X)
    assert (labels(dataset), dataset.read_groups(0, 4).tolist()) == (Y, [0, 0, 1, 1])


def test_libsvm_is_recognised_without_its_suffix(read):
    assert_array_equal(
        everything(read("+1 2:1.5\n-1 1:3 3:1\n", "a9a")).matrix, [[0, 1.5, 0], [3, 0, 1]]
    )
    with pytest.raises(UserError, match="limit is"):
        read("+1 2:1.5\n-1 2000000000:1\n", "t.svm")


def get_csr_arrays():
    matrix = scipy.sparse.csr_matrix(X)
    return {key: getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize("arrays", [{"X": X}, dict(zip("abc", X.T, strict=True)), get_csr_arrays()])
def test_npz(tmp_path, arrays):
    np.savez_compressed(tmp_path / "t.npz", y=Y, site=list("uuvv"), **arrays)
    dataset = open_source(Source(tmp_path / "t.npz", groups="site"))
    assert_array_equal(everything(dataset).matrix, X)
    assert (labels(dataset), dataset.n_groups) == (Y, 2)
    assert set(kinds(dataset).values()) == {"numeric"}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"X": X, "y": np.array(Y, object)}, "pickled"), ({"a": X, "b": X}, r"a \(4, 3\), b")],
)
def test_npz_refusals(tmp_path, arrays, message):
    np.savez(tmp_path / "t.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_source(Source(tmp_path / "t.npz"))


def make_arff(attribute, rows):
    header = [
        "@relation t % about",
        f"@attribute {attribute}",
        "@attribute y {a,b}",
        "@data % rows",
    ]
    return "\n".join([*header, *rows])


@pytest.mark.parametrize(
    ("attribute", "rows", "expected"),
    [
        ("x { u, v} % it's low < 100", ["u,a", "v,b"], ["u", "v"]),
        ("x{u v}", ["u,a,", "v b"], ["u", "v"]),
        ("x {'5%', 'a, b'}", ["'5%',a % 'one'", "'a, b'\tb"], ["5%", "a, b"]),
        ("x numeric % metres", ["1\ta", "\t% a comment", "2,b% a comment", ",a"], [1, 2, None]),
        ("x real", ["{0 1\t1 b} % sparse", "{}"], [1, 0]),
        (
            "x string",
            ["'0042',a", "42,b", "?,a", "'?',a", "' NA',b"],
            ["0042", "42", None, "?", "NA"],
        ),
    ],
)
def test_arff_syntax(read, attribute, rows, expected):
    assert column(read(make_arff(attribute, rows), "t.arff"), "x") == expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("yyyyMMdd", "20240201", "2024-02-01"),
        ('"dd/MM/yyyy"', "01/02/2024", "2024-02-01"),
        ("'MM/dd/yy hh:mm a'", "'01/02/24 03:04 PM'", "2024-01-02 15:04"),
        (
            "\"yyyy-MM-dd'T'HH:mm:ss.SSSZ\"",
            "2024-02-01T03:04:05.250+0100",
            "2024-02-01 02:04:05.25",
        ),
        ("", "2024-02-01T03:04:05", "2024-02-01 03:04:05"),
    ],
)
def test_arff_dates_follow_their_declared_format(read, pattern, text, expected):
    dataset = read(make_arff(f"x date {pattern}", [f"{text},a", "?,b"]), "t.arff")
    assert column(dataset, "x") == [pd.Timestamp(expected), None]


@pytest.mark.parametrize(
    ("attribute", "row", "message"),
    [
        ("x numeric", "1,a,{heavy}", "line 5 .* instance weight 'heavy'"),
        ("x numeric", "1 2 a", "line 5"),
        ("x date yyyy-ww", "2024-07,a", "'yyyy-ww' is not supported"),
        ("x date yyyyMMdd", "20241301,a", "row 1 .*'20241301'"),
    ],
)
def test_arff_refusals(read, attribute, row, message):
    with pytest.raises(UserError, match=message):
        read(make_arff(attribute, [row, "?,b"]), "t.arff")


@pytest.mark.parametrize("start", ["", "\ufeff", "# by scikit-learn\n#\n", "-1\n"])
def test_libsvm_is_recognised_after_comments_and_with_exponents(read, start):
    dataset = read(start + "+1 1:1.0E-4 # first\n-1 2:3\n", "scaled.txt")
    assert_array_equal(everything(dataset).matrix[-2:], [[1e-4, 0], [0, 3]])


@pytest.mark.parametrize("years", [(2024, 9999), (1500, 2024), (2023, 2024)])
def test_int96_timestamps_do_not_overflow(tmp_path, years):
    days = [datetime.datetime(year, 12, 31) for year in years]
    for index, day in enumerate(days):
        table = pa.table({"until": [day], "y": [index]})
        pq.write_table(table, tmp_path / f"{index}.parquet", flavor="spark", store_schema=False)
    assert column(open_source(f"{tmp_path}/*.parquet"), "until") == days


def test_partition_keys_keep_their_type(tmp_path):
    frame = pd.DataFrame({"year": [9, 10, 10, 11], "zip": ["007", "7"] * 2, "x": 0.5, "y": Y})
    frame["day"] = datetime.date(2024, 2, 1)
    frame.to_parquet(tmp_path / "lake", partition_cols=["year", "zip", "day", "y"])
    dataset = open_source(Source(tmp_path / "lake", target="y"))
    assert sorted(column(dataset, "year")) == [9, 10, 10, 11]
    assert set(column(dataset, "zip")) == {"007", "7"}
    assert set(column(dataset, "day")) == {pd.Timestamp("2024-02-01")}
    assert dataset.classes == (-1, 1)


def test_parquet_periods_and_intervals_are_categories(tmp_path):
    months = pd.PeriodIndex(["2024-02", None, "2023-12", "2024-02"], freq="M")
    frame = pd.DataFrame({"month": months, "band": pd.interval_range(0, 2).repeat(2), "y": Y})
    frame.to_parquet(tmp_path / "t.parquet")
    dataset = open_source(Source(tmp_path / "t.parquet"))
    assert dataset.layout.columns[0].categories == ("2023-12", "2024-02")
    assert_array_equal(everything(dataset).matrix, [[1, 0], [np.nan, 0], [0, 1], [1, 1]])
    assert column(dataset, "month") == [months[0], None, months[2], months[3]]


def test_dictionary_encoding_does_not_change_a_parquet_file(tmp_path):
    table = pa.table({"text": [f"t {n}" for n in range(31)], "raw": [b"v"] + [b"u", b"v"] * 15})
    table = table.append_column("y", [["filtered out", *"ba" * 15]])
    encoded = pa.table([each.dictionary_encode() for each in table.columns], table.column_names)
    fingerprints = set()
    for each in table, encoded:
        pq.write_table(each[1:], tmp_path / "t.parquet")
        fingerprints.add(open_source(Source(tmp_path / "t.parquet")).fingerprint)
    assert len(fingerprints) == 1


def test_a_polars_enum_keeps_its_order(tmp_path):
    pl.DataFrame(
        {"size": pl.Series(list("slls"), dtype=pl.Enum(list("sml"))), "y": Y}
    ).write_parquet(tmp_path / "t.parquet")
    assert open_source(Source(tmp_path / "t.parquet")).layout.columns[0].categories == tuple("sml")


@pytest.mark.parametrize("suffix", ["", "/*/*.parquet", "/part=a"])
def test_a_delta_table_is_refused(tmp_path, suffix):
    pd.DataFrame({"part": "a", "x": 0.5, "y": Y}).to_parquet(
        tmp_path / "t", partition_cols=["part"]
    )
    (tmp_path / "t/_delta_log").mkdir()
    with pytest.raises(UserError, match=r"Delta table.*scan_delta"):
        open_source(f"{tmp_path}/t{suffix}")


def test_workbook_durations_are_durations(tmp_path):
    durations = [datetime.timedelta(hours=hours, seconds=0.5) for hours in (-20, 0, 6, 60)]
    book = openpyxl.Workbook()
    book.active.append(["elapsed", "lap", "y"])
    for minutes, duration in enumerate(durations):
        book.active.append([duration, datetime.time(0, minutes, 5), minutes % 2])
    book.save(tmp_path / "t.xlsx")
    dataset = open_source(Source(tmp_path / "t.xlsx"))
    assert column(dataset, "elapsed") == durations
    assert column(dataset, "lap") == [datetime.timedelta(minutes=n, seconds=5) for n in range(4)]
