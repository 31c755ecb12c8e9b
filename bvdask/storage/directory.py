"""A directory whose files are replaced atomically, on a local disk or behind an fsspec URL."""

import os
import shutil
import threading
import time
import uuid
import weakref
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from bvdask.core.errors import UserError
from bvdask.core.redaction import redact

PARTIAL_SUFFIX = ".partial"
CONNECTION_SECONDS = 5.0
"""How long an FTP or SFTP connection is reused: fsspec never reopens one that has been dropped."""
_READ_AHEAD_BYTES = 2**16

type Content = bytes | list[Buffer] | IO[bytes]

_connections = threading.local()  # Neither ftplib's nor paramiko's client is thread-safe.


@dataclass(frozen=True, repr=False)
class Directory:
    """An absolute path or fsspec URL. It pickles as that text and prints without credentials."""

    url: str

    @classmethod
    def from_location(cls, location: str | os.PathLike[str] | Directory) -> Self:
        """Resolve `location` now, since workers have their own working directories."""
        url = location.url if isinstance(location, Directory) else os.fspath(location)
        if "://" in url and cls(url).fs.protocol == ("file", "local"):
            url = cls(url).path
        if "://" not in url:  # A path is not parsed, even if it has fsspec's "::".
            return cls(Path(os.path.expanduser(url)).absolute().as_posix())
        return cls(url if url.rstrip("/").endswith(":") else url.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_on_file_server(self) -> bool:
        """FTP and SFTP, unlike object stores, have real directories and non-atomic uploads."""
        return self.url.startswith(("ftp://", "sftp://", "ssh://"))

    @property
    def path(self) -> str:
        if self.is_on_file_server:
            return "/" + "/".join(self.url.split("/")[3:])
        return self.url if self.is_local else self._fs_and_path[1]

    @property
    def fs(self) -> Any:
        """The fsspec file system. No other member imports fsspec for a local directory."""
        if not self.is_on_file_server:
            return self._fs_and_path[0]
        key = f"{os.getpid()} {self.url.removesuffix(self.path)}"
        fs, expiry = getattr(_connections, key, (None, 0))
        if time.monotonic() >= expiry:
            fs, _ = self._open_fs(skip_instance_cache=True)
            if "sftp" in fs.protocol:  # Unlike FTP's, it does not close when it is collected.
                weakref.finalize(fs, fs.client.close)
            setattr(_connections, key, (fs, time.monotonic() + CONNECTION_SECONDS))
        return fs

    @cached_property
    def _fs_and_path(self) -> tuple[Any, str]:
        return self._open_fs()

    def _open_fs(self, **options: Any) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        try:
            return url_to_fs("file://" if self.is_local else self.url, **options)
        except Exception as error:
            raise UserError(f"cannot open {self}: {redact(str(error))}") from None

    @contextmanager
    def _use_fs(self) -> Iterator[Any]:
        """Yield `fs`, re-raising the errors of botocore, ftplib and paramiko as `OSError`."""
        fs = self.fs
        try:
            yield fs
        except OSError:
            raise
        except Exception as error:
            raise OSError(f"{self}: {type(error).__name__}: {redact(str(error))}") from None

    def __truediv__(self, name: str) -> Directory:
        return Directory(f"{self.url}/{name}")

    def __repr__(self) -> str:
        return redact(self.url)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Directory, (self.url,)

    def read(self, name: str) -> bytes:
        if self.is_local:
            with open(f"{self.url}/{name}", "rb", buffering=0) as file:
                return file.readall()
        with self._use_fs() as fs:
            return fs.cat_file(f"{self.path}/{name}")

    @contextmanager
    def open_file(self, name: str) -> Iterator[IO[bytes]]:
        """A seekable file, for reading a part of it."""
        if self.is_local:
            with open(f"{self.url}/{name}", "rb") as file:
                yield file
            return
        with self._use_fs() as fs:
            fs.invalidate_cache()  # Another process may have replaced it with a longer one.
            with fs.open(f"{self.path}/{name}", block_size=_READ_AHEAD_BYTES) as file:
                yield file

    def write(self, name: str, content: Content) -> None:
        """Replace a file atomically: by one upload on an object store, else by a rename."""
        target = f"{self.path}/{name}"
        partial = f"{target}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        if self.is_local:
            return _write_local_file(partial, target, content)
        if not isinstance(content, bytes):
            content = b"".join(content) if isinstance(content, list) else content.read()
        with self._use_fs() as fs:
            if not self.is_on_file_server:
                fs.pipe_file(target, content)
                return
            try:
                fs.pipe_file(partial, content)
            except Exception:  # FTP has no distinct error for a missing directory.
                for parent in reversed(PurePosixPath(target).parents):
                    with suppress(Exception):  # It exists, or the upload reports why not.
                        fs.mkdir(str(parent), create_parents=False)
                fs.pipe_file(partial, content)
            fs.mv(partial, target)

    def exists(self, name: str = "") -> bool:
        return self._test_path("exists", name)

    def is_dir(self) -> bool:
        return self._test_path("isdir")

    def is_file(self) -> bool:
        return self._test_path("isfile")

    def _test_path(self, predicate: str, name: str = "") -> bool:
        path = f"{self.path}/{name}" if name else self.path
        if self.is_local:
            return getattr(os.path, predicate)(path)
        with self._use_fs() as fs:
            fs.invalidate_cache()
            return getattr(fs, predicate)(path)

    def list_names(self) -> list[str]:
        """The entries directly inside, sorted; none if the directory does not exist."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                return sorted(os.listdir(self.url))
            with self._use_fs() as fs:
                fs.invalidate_cache()
                return sorted(PurePosixPath(path).name for path in fs.ls(self.path, detail=False))
        return []

    def remove(self, name: str) -> None:
        """Delete one file if it exists."""
        if self.is_local:
            Path(self.url, name).unlink(missing_ok=True)
        elif self.exists(name):
            with self._use_fs() as fs, suppress(FileNotFoundError):
                fs.rm_file(f"{self.path}/{name}")

    def remove_tree(self) -> None:
        """Delete this directory and its contents."""
        if self.is_local:
            return shutil.rmtree(self.url)
        with self._use_fs() as fs:
            fs.invalidate_cache()
            fs.rm(self.path, recursive=True)


def _write_local_file(partial: str, target: str, content: Content) -> None:
    try:
        try:
            file = open(partial, "xb")  # noqa: SIM115
        except FileNotFoundError:  # Cheaper than checking for the directory at every chunk.
            os.makedirs(os.path.dirname(target), exist_ok=True)
            file = open(partial, "xb")  # noqa: SIM115
        with file:
            if isinstance(content, bytes):
                file.write(content)
            elif isinstance(content, list):
                file.writelines(content)
            else:
                shutil.copyfileobj(content, file)
        os.replace(partial, target)
    except OSError as error:  # A full disk's error names no file.
        with suppress(OSError):
            os.remove(partial)
        raise OSError(error.errno, error.strerror, target) from None
