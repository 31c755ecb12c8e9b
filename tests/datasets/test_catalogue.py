import gzip
import hashlib
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_breast_cancer

from bvdask.core.errors import UserError
from bvdask.datasets import (
    Source,
    catalogue,
    generate_waveform,
    ingest,
    list_catalogue,
    open_source,
    plan_source,
)
from data.examples.make_churn import generate_churn
from tests.datasets.contents import everything, kinds, labels
from tests.support import require_mirror

FILES = {"toy.data": b"7 0.5  3 up \n8 ?    1 down\n\n", "toy.test": b"| a remark\n9 2 3 up\n"}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A catalogue of one dataset, whose files are in the mirror."""
    file_entries = [
        {"name": name, "sha256": hashlib.sha256(text).hexdigest()} for name, text in FILES.items()
    ]
    file_entries[1]["skip_rows"] = 1
    entry = {"directory": "toy", "upstream": "mirror/toy", "files": file_entries, "spaces": True}
    entry |= {"columns": "name v code class", "drop": [1], "nominal": [[3, 3]]}
    monkeypatch.setattr(catalogue, "load_entries", lambda: {"toy": entry})
    monkeypatch.setenv("BVDASK_MIRROR", str(tmp_path / "mirror"))
    (directory := tmp_path / "mirror/toy").mkdir(parents=True)
    for name, text in FILES.items():
        (directory / name).write_bytes(text)
    return directory


def assert_toy(dataset):
    assert_array_equal(everything(dataset).matrix, [[0.5, 1], [np.nan, 0], [2, 1]])
    assert labels(dataset) == ["up", "down", "up"]


def test_a_mirror_may_compress_and_is_needed_only_once(toy):
    (toy / "toy.data").unlink()
    (toy / "toy.data.gz").write_bytes(gzip.compress(FILES["toy.data"]))
    assert_toy(open_source("toy"))
    assert list(kinds(open_source(Source("toy", drop="v", numeric="code"))).values()) == ["numeric"]
    (toy / "toy.test").unlink()
    assert_toy(open_source("toy"))


def test_downloads(toy, server, monkeypatch):
    monkeypatch.setattr(catalogue, "UPSTREAM", server)
    monkeypatch.delenv("BVDASK_MIRROR")
    assert_toy(open_source("toy"))
    (toy / "toy.test").unlink()
    with pytest.raises(UserError, match=f"{server}/mirror/toy/toy.test .404.*BVDASK_MIRROR"):
        open_source(Source("toy", drop="v"))


def test_an_http_mirror_may_compress(toy, server, monkeypatch):
    monkeypatch.setenv("BVDASK_MIRROR", f"{server}/mirror")
    (toy / "toy.data").unlink()
    (toy / "toy.data.gz").write_bytes(gzip.compress(FILES["toy.data"]))
    assert_toy(open_source("toy"))


def test_a_failed_download_leaves_no_temporary_files(toy, server, monkeypatch, tmp_path):
    monkeypatch.setenv("BVDASK_MIRROR", f"{server}/mirror")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    (toy / "toy.test").unlink()
    with pytest.raises(UserError, match="cannot fetch"):
        open_source("toy")
    assert not list((tmp_path / "temporary").iterdir())


def test_a_file_with_the_wrong_hash_is_refused(toy):
    (toy / "toy.data").write_bytes(FILES["toy.data"].replace(b"0.5", b"0.6"))
    with pytest.raises(UserError, match=r"toy.data is not the catalogue's file"):
        open_source("toy")


@pytest.mark.parametrize("row", list(list_catalogue().itertuples()), ids=lambda row: row.name)
def test_each_dataset_has_the_declared_counts(row):
    if row.origin == "UCI":
        require_mirror()
    dataset = plan_source(row.name)
    column_kinds = list(kinds(dataset).values())
    assert (dataset.n_rows, len(dataset.classes)) == (row.rows, row.classes)
    assert (column_kinds.count("numeric"), column_kinds.count("nominal")) == (
        row.numeric,
        row.nominal,
    )


def test_a_bundled_dataset_is_scikit_learns():
    dataset, bunch = open_source("breast-cancer"), load_breast_cancer()
    assert_array_equal(everything(dataset).matrix, bunch.data)
    assert labels(dataset) == bunch.target_names[bunch.target].tolist()


@pytest.mark.parametrize(
    ("location", "message"),
    [("adlut", "Did you mean adult"), ("waveform:1e6", "whole number"), ("waveform:0", "from 1")],
)
def test_an_invalid_name_is_refused(location, message):
    with pytest.raises(UserError, match=message):
        open_source(location)


def test_the_example_matches_its_generator():
    saved = (files("bvdask_data") / "examples/churn.csv").read_text()
    assert saved == generate_churn().to_csv(index=False, lineterminator="\n")


def test_waveform_is_breimans():
    sample = generate_waveform(60_000, seed=3)
    X, y = sample.X.matrix, sample.y
    h1, h2, h3 = (np.maximum(6 - abs(np.arange(1, 22) - peak), 0) for peak in (7, 15, 11))
    for code, (a, b) in enumerate([(h1, h2), (h1, h3), (h2, h3)]):
        # Four standard errors of the most variable attribute.
        assert_allclose(X[y == code].mean(axis=0), (a + b) / 2, atol=0.06)
        assert_allclose(np.cov(X[y == code].T), np.outer(a - b, a - b) / 12 + np.eye(21), atol=0.15)
    assert stats.chisquare(np.bincount(y)).pvalue > 0.001
    assert stats.kstest(X[:5000, 0], "norm").pvalue > 0.001
    assert abs(np.corrcoef(X[1:, 0], X[:-1, 0])[0, 1]) < 0.02
    assert_array_equal(X, X.round(2))


def test_stored_waveform_does_not_depend_on_chunks(tmp_path, monkeypatch):
    unchunked = open_source("waveform:100")
    monkeypatch.setattr("bvdask.datasets.dataset.MAX_CHUNK_ROWS", 16)
    rechunked = ingest("waveform:100", tmp_path / "cut")
    assert (rechunked.chunk_rows, rechunked.fingerprint) == (16, unchunked.fingerprint)
    assert_array_equal(everything(rechunked).matrix, generate_waveform(100).X.matrix)
    assert labels(rechunked) == labels(unchunked)


def test_a_huge_waveform_is_planned_but_not_written(tmp_path):
    planned = plan_source(f"waveform:{10**12}")
    assert planned.get_stored_bytes() > 10**13
    with pytest.raises(UserError, match="B is free"):
        open_source(f"waveform:{10**12}")
    assert not (tmp_path / "cache").exists()
