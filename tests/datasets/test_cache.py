"""The cache deletes superseded and unfinished copies, and never one that is in use."""

import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from bvdask.datasets import Source, chunks, open_dataset, open_source
from bvdask.storage import StoredArray
from tests.datasets.contents import column

OLD, NEW = "v,y\n1,a\n2,b\n", "v,y\n7,a\n8,b\n"


@pytest.fixture(autouse=True)
def _read_from_disk(monkeypatch):
    monkeypatch.setattr(chunks, "CACHE_BYTES", 0)


def test_a_superseded_copy_is_deleted(read, tmp_path):
    for value in range(3):
        newest = read(f"v,y\n{value},a\n9,b\n").directory
    assert len(list(tmp_path.glob("cache/datasets/*/*"))) == 2  # One copy and its lock file.
    assert column(open_dataset(newest), "v") == [2, 9]


@pytest.mark.parametrize(
    "derive",
    [
        lambda dataset: dataset,
        lambda dataset: replace(dataset, name="other"),
        lambda dataset: pickle.loads(pickle.dumps(dataset)),
        lambda dataset: open_source(dataset.directory.url),
    ],
)
def test_a_handle_keeps_its_copy(read, derive):
    handle = derive(read(OLD))
    directory, newer = handle.directory, read(NEW).directory
    assert column(handle, "v") == [1, 2]
    del handle
    read(OLD, "unrelated.csv")
    assert (directory.exists(), newer.exists()) == (False, True)


def test_another_process_keeps_its_copy_until_it_is_killed(read):
    directory = read(OLD).directory
    code = (
        "import sys; from bvdask.datasets import open_dataset;"
        "handle = open_dataset(sys.argv[1]); print(flush=True); sys.stdin.read()"
    )
    command, pipe = [sys.executable, "-c", code, directory.path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        read(NEW)
        assert column(open_dataset(directory), "v") == [1, 2]
        process.kill()
    read(NEW)
    assert not directory.exists()


def test_other_options_files_and_sizes_are_not_superseded(read):
    directories = [
        read(OLD).directory,
        read(NEW, target="v").directory,
        read(NEW, "other.csv").directory,
    ]
    directories += [open_source(f"waveform:{row_count}").directory for row_count in (5, 6)]
    assert all(directory.exists("zarr.json") for directory in directories)


def test_a_file_that_is_changed_back_supersedes_the_later_copy(read):
    handle = read(OLD)
    later = read(NEW).directory
    assert read(OLD).directory == handle.directory
    assert not later.exists()


def test_an_interrupted_copy_is_deleted_by_the_next_run(read, tmp_path, monkeypatch):
    (tmp_path / "interrupted.csv").write_text(OLD)
    with monkeypatch.context() as patch:
        patch.setattr(StoredArray, "declare", lambda *_: sys.exit())
        try:
            open_source(Source(tmp_path / "interrupted.csv"))
        except SystemExit:  # pytest.raises would keep the traceback, and with it the lock.
            (interrupted,) = tmp_path.glob("cache/datasets/*/*.zarr")
    read(NEW)
    assert not interrupted.exists()
