import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bvdask.storage import Directory, lock, scratch
from bvdask.storage.scratch import (
    remove_stale_shared_directories,
    scratch_directory,
    shared_scratch_directory,
)

OWNER_SCRIPT = """
import os, sys
from bvdask.storage.scratch import scratch_directory
with scratch_directory() as directory:
    (directory / "data").write_text("rows")
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(directory, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _private_temporary_root(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    uncached = scratch._remove_stale_directories.__wrapped__  # As if each call were a new process.
    monkeypatch.setattr(scratch, "_remove_stale_directories", uncached)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_scratch_directory_is_empty_private_and_removed_after_an_error(tmp_path):
    with scratch_directory() as outer:
        assert list(outer.iterdir()) == []
        assert stat.S_IMODE(outer.parent.stat().st_mode) == 0o700
        with pytest.raises(KeyError), scratch_directory() as inner:
            raise KeyError
        assert outer.is_dir()
        assert not inner.exists()
    assert list(tmp_path.iterdir()) == []


def test_directory_survives_a_forked_child_and_is_removed_once_its_owner_is_killed(monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER_SCRIPT], **pipes) as owner:
        directory = Path(owner.stdout.readline().strip())
        with scratch_directory():
            assert (directory / "data").read_text() == "rows"
        owner.kill()
        owner.wait()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: directory.stat().st_uid + 1)
        with scratch_directory():
            assert directory.exists()
    with scratch_directory():
        assert not directory.parent.exists()


def test_a_users_directory_with_a_similar_name_is_kept(tmp_path):
    notes = tmp_path / "bvdask-scratch-notes"
    (notes / "contents").mkdir(parents=True)
    with scratch_directory():
        assert os.listdir(notes) == ["contents"]


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_only_stale_copies_are_removed_from_a_shared_directory(tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.02)
    parent = Directory.from_location(f"{scheme}{tmp_path}")
    stale, users = parent / f".bvdask-data-{'0' * 32}", parent / ".bvdask-data-notes"
    stale.write("contents/chunk", b"1")
    users.write("notes", b"1")
    with shared_scratch_directory(parent) as live:
        live.write("chunk", b"1")
        remove_stale_shared_directories(parent)
        assert not stale.exists()
        assert live.read("chunk") == b"1"
    assert parent.list_names() == [".bvdask-data-notes"]
