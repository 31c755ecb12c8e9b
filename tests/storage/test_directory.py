import io
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.naive_bayes import GaussianNB

import bvdask
from bvdask import UserError
from bvdask.storage import Directory
from bvdask.storage.directory import CONNECTION_SECONDS
from tests.support import assert_same_results, make_noisy_table

on_file_servers = pytest.mark.parametrize("directory", ["ftp", "sftp"], indirect=True)


def test_files_are_written_replaced_listed_and_removed(directory):
    assert (directory.exists(), directory.list_names()) == (False, [])
    for content in os.urandom(200_000), b"", b"1":
        directory.write("a/b/file", content)
        assert directory.read("a/b/file") == content
    assert (directory / "a/b").list_names() == ["file"]
    assert (directory.is_dir(), directory.is_file()) == (True, False)
    assert (directory / "a/b/file").is_file()
    for _ in range(2):
        directory.remove("a/b/file")
    with pytest.raises(FileNotFoundError):
        directory.read("a/b/file")
    directory.write("a/file", io.BytesIO(b"streamed"))
    assert directory.read("a/file") == b"streamed"
    directory.remove_tree()
    assert not directory.exists()


def test_concurrent_threads_never_read_a_partly_written_file(directory):
    contents = [bytes([value]) * 70_000 for value in range(3)]

    def write_and_read(content):
        for _ in range(4):
            directory.write("new/file", content)
            assert directory.read("new/file") in contents

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_and_read, contents))


@on_file_servers
def test_a_dropped_connection_is_an_os_error_and_is_then_reopened(directory, monkeypatch):
    directory.write("file", b"1")
    monotonic, now = time.monotonic, time.monotonic()
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now - CONNECTION_SECONDS)
        directory.fs.ftp.close()
        with pytest.raises(OSError):  # noqa: PT011
            directory.write("file", b"2")
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + CONNECTION_SECONDS)
    assert directory.read("file") == b"1"


@pytest.mark.parametrize("directory", ["ftp"], indirect=True)
def test_a_study_on_a_file_server_equals_a_local_one(directory, client, tmp_path):
    options = {"runs": 2, "sizes": [32], "progress": False}
    expected = bvdask.learning_curves(GaussianNB(), *make_noisy_table(), **options)
    cube = bvdask.learning_curves(GaussianNB(), *make_noisy_table(), **options, out=directory.url)
    assert_same_results(cube, expected)
    assert (tmp_path / "parent/out/report.html").stat().st_size
    assert not list(tmp_path.glob("parent/out/.[bw]*"))


def test_a_path_is_not_parsed_and_an_invalid_url_is_named(tmp_path):
    Directory.from_location(tmp_path / "a::b [1]*").write("file", b"1")
    assert (tmp_path / "a::b [1]*/file").read_bytes() == b"1"
    assert Directory.from_location(f"file://{tmp_path}/") == Directory(str(tmp_path))
    with pytest.raises(UserError, match="cannot open s4://bucket: Protocol not known"):
        Directory.from_location("s4://me:secret@bucket")
