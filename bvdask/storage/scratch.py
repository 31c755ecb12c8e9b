"""Temporary directories that the next process removes if their process was killed."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

import filelock

from bvdask.storage.directory import Directory
from bvdask.storage.lock import lock_directory

_PREFIX, _LOCK, _CONTENTS = "bvdask-scratch-", "bvdask.lock", "contents"
_SHARED_PREFIX = ".bvdask-data-"
_WATCHER_SCRIPT = """
import os, shutil, sys
if not sys.stdin.buffer.read(1):
    os.rename(sys.argv[1], sys.argv[1] + ".deleted")  # So that no task can add a file meanwhile.
    shutil.rmtree(sys.argv[1] + ".deleted")
"""


def get_spill_directory() -> str:
    """The parent of this machine's large temporary files."""
    import dask

    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


@contextmanager
def _remove_on_kill(path: str | Path) -> Iterator[None]:
    """Start a watcher process, which deletes `path` if this process dies inside the block."""
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHER_SCRIPT, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Signals to our process group must not reach it.
    )
    try:
        yield
    finally:
        watcher.communicate(b"0")


@contextmanager
def scratch_directory(guarded: bool = False) -> Iterator[Path]:
    """An empty, private temporary directory. A file lock shows that its process is alive.

    A `guarded` one is for spill files: it is deleted as soon as its process is killed.
    """
    parent = get_spill_directory() if guarded else tempfile.gettempdir()
    os.makedirs(parent, exist_ok=True)
    _remove_stale_directories(parent)
    root, creator_pid = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)), os.getpid()
    try:
        with (
            _remove_on_kill(root) if guarded else nullcontext(),
            filelock.FileLock(root / _LOCK, thread_local=False),
        ):
            (root / _CONTENTS).mkdir()  # After locking, so a new directory never looks stale.
            yield root / _CONTENTS
    finally:
        if os.getpid() == creator_pid:  # A forked child unwinds its parent's contexts.
            shutil.rmtree(root, ignore_errors=True)


@cache  # Once a process, since listing a crowded directory would slow every small study.
def _remove_stale_directories(parent: str) -> None:
    for root in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # Includes filelock.Timeout, which means that the owner is alive.
            is_owned = os.name != "posix" or root.lstat().st_uid == os.getuid()
            if is_owned and not root.is_symlink() and {*os.listdir(root)} == {_LOCK, _CONTENTS}:
                with filelock.FileLock(root / _LOCK, blocking=False):
                    pass
                shutil.rmtree(root)


@contextmanager
def shared_scratch_directory(parent: Directory, guarded: bool = False) -> Iterator[Directory]:
    """A temporary directory in `parent`, for data that other machines must read."""
    root = parent / f"{_SHARED_PREFIX}{uuid.uuid4().hex}"
    try:
        with (
            _remove_on_kill(root.path) if guarded and root.is_local else nullcontext(),
            lock_directory(root),
        ):
            yield root / _CONTENTS
    finally:
        with suppress(Exception):  # After an outage, the next run removes it.
            root.remove_tree()


def remove_stale_shared_directories(parent: Directory) -> None:
    """Remove each `shared_scratch_directory` in `parent` whose process no longer holds its lock."""
    with suppress(Exception):  # An unreachable `parent` is reported when the study locks it.
        for name in parent.list_names():
            if re.fullmatch(rf"{re.escape(_SHARED_PREFIX)}[0-9a-f]{{32}}", name):
                with lock_directory(parent / name):  # Raises if that study is running.
                    pass
                (parent / name).remove_tree()
