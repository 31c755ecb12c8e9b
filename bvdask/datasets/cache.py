"""The dataset cache, which drops a copy once it is superseded and no handle refers to it.

A copy is named SOURCE-CONTENT.zarr, and has a lock file beside it. Each process with a handle on
the copy holds a shared lock, and deleting takes the exclusive one. Only local POSIX disks have
such locks, so nothing is deleted elsewhere.
"""

import os
import shutil
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bvdask.storage import Directory
from bvdask.storage.arrays import METADATA

_LOCK_SUFFIX = ".bvdask-lock"
_locks = weakref.WeakValueDictionary[Directory, "UsageLock"]()


class UsageLock:
    """A lock on a cached copy, released when it is garbage collected or its process dies."""

    def __init__(self, path: str | Path, flags: int = os.O_RDONLY, exclusive: bool = False) -> None:
        import fcntl

        self.descriptor = os.open(path, flags, 0o666)
        self.release = weakref.finalize(self, os.close, self.descriptor)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)

    @property
    def is_deleted(self) -> bool:
        """Whether another process deleted the copy and its lock file before this was acquired."""
        return os.fstat(self.descriptor).st_nlink == 0


def acquire_usage_lock(directory: Directory, create: bool = False) -> UsageLock | None:
    """This process's shared lock on `directory`; None unless it is in a lockable cache."""
    if not (directory.is_local and os.name == "posix"):
        return None
    lock = _locks.get(directory)
    try:
        if create:
            os.makedirs(os.path.dirname(directory.path), exist_ok=True)
        while lock is None or lock.is_deleted:
            path = os.path.realpath(directory.path) + _LOCK_SUFFIX
            lock = _locks[directory] = UsageLock(path, os.O_CREAT if create else os.O_RDONLY)
    except OSError:  # Not a cached copy, or a file system from which nothing can be deleted either.
        return None
    return lock


@contextmanager
def use_copy(directory: Directory) -> Iterator[None]:
    """Protect a copy while it is opened or written, and then make it its source's newest."""
    lock = acquire_usage_lock(directory, create=True)
    yield
    if lock is not None:
        with suppress(OSError):  # The cache is read-only, or another process is cleaning it.
            # The file system's own timestamps are too coarse to order two calls.
            os.utime(lock.descriptor, ns=(time.time_ns(),) * 2)
            _remove_stale_copies(Path(directory.path).parent)


def _remove_stale_copies(root: Path) -> None:
    """Delete each unused copy that is unfinished, or is not the newest of its source."""
    sources, trash = set(), root / "deleted"
    paths = sorted(root.glob(f"*{_LOCK_SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns)
    for path in paths:
        source, copy = path.name.removesuffix(_LOCK_SUFFIX).rpartition("-")[0], path.with_suffix("")
        if source not in sources and (copy / METADATA).exists():
            sources.add(source)
            continue
        with suppress(OSError):  # BlockingIOError means that the copy is in use.
            lock = UsageLock(path, os.O_RDWR, exclusive=True)
            if not lock.is_deleted:
                if copy.exists():  # A rename is atomic, so no copy is ever left half deleted.
                    trash.mkdir(exist_ok=True)
                    copy.rename(trash / os.urandom(16).hex())
                path.unlink()
            lock.release()
    shutil.rmtree(trash, ignore_errors=True)
