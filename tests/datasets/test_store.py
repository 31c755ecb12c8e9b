"""The stored form, the cache, and what may and may not be overwritten."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from bvdask.core.errors import DamagedChunkError, UserError
from bvdask.core.table import Sample
from bvdask.datasets import (
    Source,
    chunks,
    from_memory,
    generate_waveform,
    ingest,
    open_dataset,
    open_source,
)
from bvdask.storage import StoredArray, read_attributes
from tests.datasets.contents import column, everything
from tests.storage.servers import serve_ftp

X = np.c_[np.arange(50), np.arange(50) / 7, -np.arange(50)]
Y = np.arange(50) % 3


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.dataset.MAX_CHUNK_ROWS", 8)
    return from_memory(X, Y, tmp_path / "d.zarr")


def test_take_keeps_the_requested_order_and_reads_each_chunk_once(stored, monkeypatch):
    read, original = [], StoredArray.read_chunk
    monkeypatch.setattr(chunks, "CACHE_BYTES", 0)
    monkeypatch.setattr(
        StoredArray,
        "read_chunk",
        lambda self, index: read.append(self.get_chunk_key(index)) or original(self, index),
    )
    rows = np.random.default_rng(0).integers(50, size=200)
    sample = pickle.loads(pickle.dumps(stored)).take(rows)
    assert_array_equal(sample.X.matrix, X[rows])
    assert_array_equal(sample.y, Y[rows])
    assert len(read) == len(set(read)) == 3 * 7
    assert_array_equal(stored.read(5, 99).matrix, X[5:])
    assert stored.take([]).X.matrix.shape == stored.read(50, 60).matrix.shape == (0, 3)
    with pytest.raises(IndexError):
        stored.take([-1])


def test_chunks_stay_small_however_wide_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.dataset.CHUNK_BYTES", 10_000)
    wide = from_memory(np.random.default_rng(0).random((50, 100)), Y, tmp_path / "wide")
    assert wide.chunk_rows == 8


def test_it_is_plain_zarr(stored):
    opened = xr.open_zarr(stored.directory.path, consolidated=False)
    assert_array_equal(opened["int8"], X[:, [0, 2]])
    assert_array_equal(opened["label"], Y)


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 20)])
def test_damage_is_named_and_storing_again_repairs_it(stored, tmp_path, damage):
    damage(tmp_path / "d.zarr/float64/c.2.0")
    for operation in everything, lambda dataset: ingest(dataset.directory.path, tmp_path / "copy"):
        with pytest.raises(DamagedChunkError, match=r"float64/c.2.0.*Delete .*d.zarr"):
            operation(stored)
    assert_array_equal(everything(from_memory(X, Y, stored.directory)).matrix, X)


def test_an_interrupted_ingest_is_unfinished_until_it_is_repeated(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StoredArray, "declare", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            from_memory(X, Y, tmp_path / "d")
    with pytest.raises(UserError, match="has not finished"):
        open_source(Source(tmp_path / "d"))
    with pytest.raises(UserError, match="unfinished ingest of other data"):
        from_memory(X + 1, Y, tmp_path / "d")
    from_memory(X, Y, tmp_path / "d")
    assert_array_equal(everything(open_dataset(tmp_path / "d")).matrix, X)


def test_nothing_else_is_overwritten(stored, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.tex").write_text("years of work")

    def read_all_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_all_files()
    for name, message in (
        ("d.zarr", "other data"),
        ("mine", "not empty"),
        ("mine/thesis.tex", "a file"),
    ):
        with pytest.raises(UserError, match=message):
            from_memory(X + 1, Y, tmp_path / name)
    assert read_all_files() == before


def test_repeating_a_killed_ingest_removes_its_partial_files(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.store._PARTIAL_TIMEOUT", 0)
    from_memory(X, Y, tmp_path / "expected")
    with monkeypatch.context() as patch:
        patch.setattr(StoredArray, "declare", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            from_memory(X, Y, tmp_path / "d")
    for name in "label/c.0", "zarr.json":
        (tmp_path / f"d/{name}.{'0' * 32}.partial").write_bytes(b"half")
    from_memory(X, Y, tmp_path / "d")
    actual, expected = (
        sorted(path.relative_to(root) for path in root.rglob("*"))
        for root in (tmp_path / "d", tmp_path / "expected")
    )
    assert actual == expected


@pytest.mark.filterwarnings("ignore:Object at notes.partial")
def test_a_repair_keeps_what_the_user_added(stored, tmp_path):
    group = zarr.open_group(tmp_path / "d.zarr")
    group.attrs["author"], group["label"].attrs["units"] = "Ada", "grade"
    (tmp_path / "d.zarr/notes.partial").write_text("mine")
    (tmp_path / "d.zarr/int8/zarr.json").write_text("{")
    from_memory(X, Y, stored.directory)
    opened = xr.open_zarr(tmp_path / "d.zarr", consolidated=False)
    assert (opened.attrs["author"], opened["label"].attrs["units"]) == ("Ada", "grade")
    assert_array_equal(opened["int8"], X[:, [0, 2]])
    assert (tmp_path / "d.zarr/notes.partial").read_text() == "mine"


def test_a_source_is_not_overwritten_by_its_own_ingest(tmp_path):
    (tmp_path / "t.csv").write_text("v,y\n1,a\n2,b\n")
    zarr.save_array(tmp_path / "t.zarr", np.c_[X, Y])
    for path, message in (tmp_path / "t.csv", "a file"), (tmp_path / "t.zarr", "not empty"):
        with pytest.raises(UserError, match=message):
            ingest(Source(path), path)
    assert (tmp_path / "t.csv").read_text() == "v,y\n1,a\n2,b\n"
    assert_array_equal(zarr.load(tmp_path / "t.zarr"), np.c_[X, Y])


def test_datasets_are_written_to_and_read_from_ftp(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.dataset.MAX_CHUNK_ROWS", 32)
    (tmp_path / "t.csv").write_text("v,y\n1,a\n2,b\n")
    with serve_ftp(tmp_path) as root:
        from_memory(X, Y, f"{root}/new/d.zarr")
        assert_array_equal(everything(open_source(f"{root}/new/d.zarr")).matrix, X)
        waveform = ingest("waveform:100", f"{root}/new/w.zarr")
        assert_array_equal(everything(waveform).matrix, generate_waveform(100).X.matrix)
        monkeypatch.setenv("BVDASK_CACHE", f"{root}/cache")
        assert column(open_source(f"{root}/t.csv"), "v") == [1, 2]


def test_a_sample_has_row_indices_and_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("bvdask.datasets.dataset.MAX_CHUNK_ROWS", 8)
    groups = np.arange(50)[::-1] // 4
    dataset = from_memory(X, Y.astype(np.int8), tmp_path / "d", groups=groups * 10)
    sample = Sample.concatenate([dataset.take([40, 3, 17])[::-1], dataset.read_sample(47, 60)])
    rows = [17, 3, 40, 47, 48, 49]
    assert (sample.rows.tolist(), sample.instance_count) == (rows, 50)
    assert_array_equal(sample.groups, groups[rows], strict=True)
    assert_array_equal(sample.decode_target(), Y[rows].astype(np.int8), strict=True)
    assert_array_equal(sample.X.matrix, X[rows])


def test_racing_writers_of_the_same_data_all_succeed(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda _: from_memory(X, Y, tmp_path / "d"), range(4)))
    assert set(written) == {open_dataset(tmp_path / "d")}
    assert_array_equal(everything(written[0]).matrix, X)


def test_a_changed_file_is_never_served_stale(read, tmp_path, monkeypatch):
    for limit in 10**6, 0:  # Recognised by content, and then by stamps.
        monkeypatch.setattr("bvdask.datasets.files._HASHED_BYTES", limit)
        first = read("v,y\n1,a\n2,b\n")
        path, status = tmp_path / "table.csv", (tmp_path / "table.csv").stat()
        assert open_source(Source(path)).directory == first.directory
        path.write_text("v,y\n7,a\n2,b\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert column(open_source(Source(path)), "v") == [7, 2]
        assert column(first, "v") == [1, 2]


def test_equal_stems_and_other_options_are_cached_separately(read):
    opened = [read("v,y\n1,a\n2,b\n", "é t.csv"), read("v,y\n3,a\n4,b\n", "é t.tsv")]
    opened.append(read("v,y\n1,a\n2,b\n", "é t.csv", target="v"))
    assert [dataset.name for dataset in opened] == ["é_t"] * 3
    assert [everything(dataset).matrix[0, 0] for dataset in opened] == [1, 3, 0]


def test_a_url_is_read_and_its_secrets_are_not_kept(server, tmp_path):
    address = f"{server}/t.csv?token=secret"
    for value in 1, 2:
        (tmp_path / "t.csv").write_text(f"v,y\n{value},a\n5,b\n")
        dataset = open_source(address)
        assert (dataset.name, column(dataset, "v")) == ("t", [value, 5])
    assert "secret" not in json.dumps(read_attributes(dataset.directory)) + dataset.directory.url
    with pytest.raises(UserError, match=f"cannot reach {server}/gone.csv .*404") as error:
        open_source(f"{server}/gone.csv?token=secret")
    assert "secret" not in str(error.value)


def test_source_cache_and_destination_may_be_fsspec_urls(monkeypatch, tmp_path):
    root = f"memory://{tmp_path.name}"
    monkeypatch.setenv("BVDASK_CACHE", f"{root}/cache")
    fsspec.filesystem("memory").pipe(f"{root}/a.csv", b"v,y\n1,a\n2,b\n")
    ingest(open_source(f"{root}/*.csv").directory.url, f"{root}/kept.zarr")
    dataset = open_source(f"{root}/kept.zarr")
    assert (dataset.name, column(dataset, "v")) == ("kept", [1, 2])
    with pytest.raises(UserError, match="--drop cannot apply"):
        open_source(Source(f"{root}/kept.zarr", drop="v"))


@pytest.mark.parametrize(
    "options",
    [
        {"drop": [1.5]},
        {"target": True},
        {"header": "maybe"},
        {"skip_rows": -1},
        {"task": "x"},
        {"separator": "::"},
        {"encoding": "klingon"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
        Source("t.csv", **options)


def test_workers_and_the_command_line_import_no_reader():
    code = (
        "import sys, bvdask.datasets.source; assert 'numpy' not in sys.modules;"
        "import bvdask.datasets.dataset; assert not {'pyarrow', 'pandas', 'zarr'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_storing_and_reading_imports_no_heavy_library(tmp_path):
    (tmp_path / "t.csv").write_text("v,w,y\n1,p,a\n2,q,b\n")
    code = (
        "import sys, numpy; from bvdask.datasets import from_memory;"
        "X = numpy.arange(90_000).reshape(-1, 3) / [1, 7, 1];"
        "table = from_memory(X, X[:, 0] % 2, 'd').read(0, len(X));"
        "assert (table.matrix == X).all() and (table.frame() == X).all(axis=None);"
        "assert 'fsspec' not in sys.modules; from bvdask.datasets import open_source;"
        "open_source('t.csv').read(0, 2).matrix;"
        "assert not {'numba', 'zarr', 'dask', 'xarray'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
